-- signal: give a task a named signal. Replies: "signalled" | "repeat" (it has one of that name) | "closed".
function ops.signal(id, name, body)
  local task = load_task(id)
  if not task or task.ended then return 'closed' end
  return signals.send(task, name, body or '') and 'signalled' or 'repeat'
end

-- leave_lane: the task stays open, and the next in its mailbox may run. Replies: 0.
function ops.leave_lane(id, run)
  local task = hosts.fenced(id, run)
  if task and task.place then
    mailbox.leave(task)
    save(task)
  end
  return 0
end
