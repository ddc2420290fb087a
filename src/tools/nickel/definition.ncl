fun definition calls =>
  let contract = std.record.get_or "Properties" Dyn definition in
  let answer = fun { role, context, given } =>
    if std.record.has_field role definition then
      let checked = (given | contract) in
      # Giving them back checks also those that the definition does not use.
      { all = checked, made = definition."%{role}" (context & { properties = checked }) }
    else
      {}
  in
  std.seq definition (std.array.map answer calls)
