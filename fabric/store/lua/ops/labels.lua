-- label_unsent: give a message that no channel has tried the labels that begin_send would have. Replies: 0.
function ops.label_unsent(id, run, labels)
  local task = hosts.fenced(id, run)
  if not task or task.tried_on then return 0 end
  for name, label in pairs(labels) do task[name] = label end
  save(task)
  return 0
end
