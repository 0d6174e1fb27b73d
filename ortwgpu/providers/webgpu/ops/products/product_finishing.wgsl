{#- `Finishing` in product_finishing.py binds what this reads. -#}
{{ formula }}

fn finish(at: u32, channel: u32, sum: {{ "vec4<%s>" % type if tensors.y.width == 4 else type }}) {
    let value = sum{{ " * get_scale(channel)" if "scale" in tensors }}{{ " + get_bias(channel)" if "bias" in tensors }};
    {{ "add_y" if tensors.y.access == "atomic" else "set_y" }}(at, {{ "evaluate(at, value)" if formula else "value" }});
}
