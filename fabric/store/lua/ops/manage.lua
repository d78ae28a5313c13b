-- cancel: end a task and, through chores, all that is bound to it. A handler names its own claim.
-- Replies: whether it was open | a refusal.
function ops.cancel(id, parent_id, run)
  if parent_id and not hosts.fenced(parent_id, run) then return refuse('fenced') end
  local task = load_task(id)
  if not task then return refuse('gone', id) end
  local was_open = not task.ended
  tasks.fail(task, 'cancelled', 'it was cancelled')
  return was_open
end

-- replay: run a failure under review again. Replies: whether it was under review | a refusal.
function ops.replay(id)
  local task = load_task(id)
  if not task then return refuse('gone', id) end
  if not task.review then return false end
  local refusal = addresses.check(task.first or task.to, task.key) or tasks.check_reopening(task)
  if refusal then return refusal end
  local parent = task.bound and load_task(task.parent)
  tasks.reopen(task, parent and not parent.ended and parent or nil)
  mailbox.enter(task)
  return true
end

-- discard: end a failure's review, so that it can be trimmed. Replies: whether it was under review | a refusal.
function ops.discard(id)
  local task = load_task(id)
  if not task then return refuse('gone', id) end
  return trees.end_review(task)
end

-- put_health: publish the health table. It expires, so that a stale one is never trusted. Replies: 0.
function queries.put_health(table_of_health, lifetime)
  call('SET', prefix .. 'health', table_of_health, 'PX', lifetime)
  return 0
end

-- goodbye: the caller will repeat nothing, so what it was told need outlast only batches still on the wire.
function queries.goodbye()
  call('PEXPIRE', prefix .. 'answered:' .. caller, 60000)
  return 0
end
