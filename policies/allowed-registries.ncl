# Each ends in a slash, or `example.com` would allow `example.com.example.org` too.
let allowed = ["registry.example.com/"] in
let is_allowed = fun image =>
  allowed
  |> std.array.any (fun prefix => std.array.first (std.string.split prefix image) == "" && image != "")
in
{
  deny = fun { containers, .. } =>
    containers
    |> std.array.filter (fun container => !(is_allowed (std.record.get_or "image" "" container)))
    |> std.array.map (fun container => "the image of `%{container.name}` is not from %{std.string.join " or " allowed}"),
  examples = [
    { expect = 'pass, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", image = "registry.example.com/web:1" }] } },
    { expect = 'deny, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", image = "web:1" }] } },
    { expect = 'deny, object = { kind = "Pod", apiVersion = "v1", spec.containers = [{ name = "a", image = "example.org/registry.example.com/web:1" }] } },
  ],
}
