# A Knative Service. Copy this file to definitions/, and write `type: knative-serving`.
let Variable = { name | String, value | String | optional, valueFrom | { .. } | optional } in
let Count = std.number.Nat in
{
  Properties = {
    image | String,
    cmd | Array String | optional,
    args | Array String | optional,
    env | Array Variable | default = [],
    port | Count | optional,
    resources | { requests | { .. } | optional, limits | { .. } | optional } | default = {},
    minScale | Count | default = 0,
    maxScale | doc "0 is no limit" | Count | default = 0,
  },

  component = fun context =>
    let given = context.properties in
    let stated = fun key otherwise => std.record.get_or key otherwise given in
    [
      {
        apiVersion = "serving.knative.dev/v1",
        kind = "Service",
        spec.template = {
          metadata.annotations = {
            "autoscaling.knative.dev/min-scale" = std.to_string given.minScale,
            "autoscaling.knative.dev/max-scale" = std.to_string given.maxScale,
          },
          spec.containers = [
            {
              name = context.name,
              image = given.image,
              command = stated "cmd" null,
              args = stated "args" null,
              env = given.env,
              ports = if stated "port" null == null then null else [{ containerPort = given.port }],
              resources = given.resources,
            }
          ],
        },
      }
    ],
}
