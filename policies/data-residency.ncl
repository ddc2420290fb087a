# Pods must themselves demand one of these regions, as the scheduler may choose other nodes than the plan.
let regions = ["eu-central", "eu-west"] in
let label = "topology.kubernetes.io/region" in
let is_allowed = fun region => std.array.elem region regions in
let confines = fun term =>
  std.record.get_or "matchExpressions" [] term
  |> std.array.any (fun it => it.key == label && it.operator == "In" && std.array.all is_allowed it.values)
in
let is_confined = fun pod =>
  is_allowed (std.record.get_or label "" (std.record.get_or "nodeSelector" {} pod))
  || (
    pod
    |> match {
      { affinity = { nodeAffinity = { requiredDuringSchedulingIgnoredDuringExecution = required, .. }, .. }, .. } =>
        std.array.all confines required.nodeSelectorTerms,
      _ => false,
    }
  )
in
let advice = "`%{label}` must be %{std.string.join " or " regions}" in
let pod_with = fun spec' => { kind = "Pod", apiVersion = "v1", spec = spec' & { containers = [{ name = "a" }] } } in
let pod_in = fun terms =>
  pod_with { affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms = terms }
in
let term = { matchExpressions = [{ key = label, operator = "In", values = regions }] } in
{
  deny = fun { pod, containers, .. } =>
    if containers == [] || is_confined pod then [] else ["its pods must require that %{advice}"],
  # A pod with a `nodeName` never meets the scheduler.
  deny_node = fun { node, .. } => if is_allowed (std.record.get_or label "" node.labels) then [] else [advice],
  examples = [
    { expect = 'pass, object = pod_with { nodeSelector."%{label}" = std.array.first regions } },
    { expect = 'pass, object = pod_in [term] },
    { expect = 'deny, object = pod_in [term, {}] },
    { expect = 'deny, object = pod_with {} },
    { expect = 'deny, node.labels."%{label}" = "elsewhere" },
  ],
}
