# With `latest`, or no tag at all, one commit can mean different programs on different days.
let is_pinned = fun image =>
  std.string.contains "@sha256:" image
  # A colon before the last slash belongs to the registry's port.
  || (std.string.is_match ":[^/]+$" image && !(std.string.is_match ":latest$" image))
in
{
  deny = fun { containers, .. } =>
    containers
    |> std.array.filter (fun container => !(is_pinned (std.record.get_or "image" "" container)))
    |> std.array.map (fun container => "the image of `%{container.name}` needs a version or a digest"),
  examples = [
    { expect = 'pass, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", image = "web:1" }] } },
    { expect = 'deny, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", image = "web:latest" }] } },
  ],
}
