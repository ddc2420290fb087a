{
  deny | default = null,
  warn | default = null,
  deny_plan | default = null,
  warn_plan | default = null,
  deny_node | default = null,
  warn_node | default = null,
  exempt | default = [],
  examples | default = [],
  stowage_answer =
    let ask = fun rule subject => if !(std.is_function rule) && rule == null then [] else rule subject in
    let rules = fun subject =>
      if std.record.has_field "object" subject then
        [deny, warn]
      else if std.record.has_field "plan" subject then
        [deny_plan, warn_plan]
      else
        [deny_node, warn_node]
    in
    let judge = fun subject => rules subject |> std.array.map (fun rule => ask rule subject) in
    [
      std.array.any std.is_function [deny, warn, deny_plan, warn_plan, deny_node, warn_node],
      std.array.map judge (std.deserialize 'Json stowage_subjects),
      exempt,
      examples,
    ],
}
