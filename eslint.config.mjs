import js from "@eslint/js";

export default [
  { ignores: ["*", "!ortwgpu", "!eslint.config.mjs"] },
  js.configs.recommended,
  {
    rules: {
      // tsc reports undefined names, and knows WebGPU's.
      "no-undef": "off",
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
