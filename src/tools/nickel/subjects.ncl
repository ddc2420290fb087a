# Nickel fails on merging a record that is straight from `deserialize`, so each is made anew.
let rec anew = fun value =>
  if std.is_record value then
    std.record.map (fun _key => anew) value
  else if std.is_array value then
    std.array.map anew value
  else
    value
in
anew (std.deserialize 'Json stowage_subjects)
