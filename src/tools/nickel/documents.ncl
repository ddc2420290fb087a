fun value _subjects =>
  let is_object = fun it =>
    std.is_record it
    && (std.record.has_field "apiVersion" it || std.record.has_field "kind" it)
  in
  let rec flat = fun it => if std.is_array it then std.array.flat_map flat it else [it] in
  let all = flat value in
  if all == [] || std.array.any is_object all then all else null
