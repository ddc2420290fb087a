# The least that each container must request, in cores and mebibytes.
let least = { cpu = 0.05, memory = 32 } in
{
  deny = fun { requests, .. } =>
    requests
    |> std.array.flat_map (fun container =>
      std.record.fields least
      |> std.array.filter (fun resource => container."%{resource}" < least."%{resource}")
      |> std.array.map (fun resource =>
        "the container `%{container.name}` requests less %{resource} than %{std.to_string least."%{resource}"}"
      )
    ),
  examples = [
    { expect = 'pass, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", resources.requests = { cpu = "50m", memory = "1Gi" } }] } },
    { expect = 'deny, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", resources.requests = { cpu = "49m", memory = "1Gi" } }] } },
  ],
}
