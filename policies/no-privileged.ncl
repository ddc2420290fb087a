# A privileged container can take over its node.
{
  deny = fun { containers, .. } =>
    containers
    |> std.array.filter (
      match {
        { securityContext = { privileged = true, .. }, .. } => true,
        _ => false,
      }
    )
    |> std.array.map (fun container => "the container `%{container.name}` is privileged"),
  examples = [
    { expect = 'pass, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", securityContext.privileged = false }] } },
    { expect = 'deny, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", securityContext.privileged = true }] } },
  ],
}
