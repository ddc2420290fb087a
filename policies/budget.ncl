# What the nodes of one application may cost an hour. A node that it shares counts in full.
let budget = 5 in
let over = fun limit plan =>
  if plan.hourly_cost > limit then
    ["its nodes cost %{std.to_string plan.hourly_cost} an hour, and the budget is %{std.to_string budget}"]
  else
    []
in
{
  deny_plan = fun { plan, .. } => over budget plan,
  warn_plan = fun { plan, .. } => if plan.hourly_cost > budget then [] else over (0.8 * budget) plan,
  examples = [
    { expect = 'pass, plan.hourly_cost = 0.8 * budget },
    { expect = 'warn, plan.hourly_cost = budget },
    { expect = 'deny, plan.hourly_cost = budget + 0.01 },
  ],
}
