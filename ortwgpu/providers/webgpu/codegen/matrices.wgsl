{#- The types of a `MatrixUnit`. A subgroup holds such a matrix together, and no thread can look at its elements. -#}
alias Left = subgroup_matrix_left<f16, {{ unit.k }}, {{ unit.m }}>;
alias Right = subgroup_matrix_right<f16, {{ unit.n }}, {{ unit.k }}>;
alias Sums = subgroup_matrix_result<f32, {{ unit.n }}, {{ unit.m }}>;
$$ if unit.pins_lanes
const SUBGROUP_SIZE = {{ unit.lanes }}u;
$$ endif
