# Placement counts requests. A container without any takes room that no plan knows of.
let asks_for = fun resource container =>
  let resources = std.record.get_or "resources" {} container in
  # A limit stands in for a request that is not stated.
  ["requests", "limits"]
  |> std.array.any (fun bound => std.record.has_field resource (std.record.get_or bound {} resources))
in
{
  deny = fun { containers, .. } =>
    containers
    |> std.array.flat_map (fun container =>
      ["cpu", "memory"]
      |> std.array.filter (fun resource => !(asks_for resource container))
      |> std.array.map (fun resource => "the container `%{container.name}` requests no %{resource}")
    ),
  examples = [
    { expect = 'pass, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", resources.limits = { cpu = 1, memory = "1Gi" } }] } },
    { expect = 'deny, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", resources.requests.cpu = 1 }] } },
  ],
}
