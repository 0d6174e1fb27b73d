{#- `Finishing` in product_finishing.py binds what this reads. -#}
{{ formula }}
alias Sum = {{ "vec4<%s>" % type if tensors.y.width == 4 else type }};

fn finished(at: u32, channel: u32, sum: Sum) -> y_value {
    let value = sum{{ " * get_scale(channel)" if "scale" in tensors }}{{ " + get_bias(channel)" if "bias" in tensors }};
    return {{ "evaluate(at, value)" if formula else "value" }};
}

fn finish(at: u32, channel: u32, sum: Sum) {
    {{ "add_y" if tensors.y.access == "atomic" else "set_y" }}(at, finished(at, channel, sum));
}
