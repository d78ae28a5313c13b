-- mailbox: the order of one key. Its first task holds the key until it ends or is handed off,
-- through retries, crashes and waits; only that task is ever ready.

function mailbox.holder(task)
  return load_task(call('ZRANGE', addresses.mailbox_key(task), 0, 0)[1])
end

function mailbox.enter(task, body)
  local key = addresses.mailbox_key(task)
  if key then
    call('ZADD', key, next_seq(), task.id)
    local holder_id = call('ZRANGE', key, 0, 0)[1]
    if holder_id ~= task.id then
      task.state, task.since, task.place = 'queued', now, 'behind'
      save(task)
      receiving.offer(load_task(holder_id))
      return deadlock.check(task)
    end
    task.place = 'first'
  end
  ready.add(task, body)
end

function mailbox.leave(task)
  local place = task.place
  if not place then return end
  local key = addresses.mailbox_key(task)
  task.place = nil
  call('ZREM', key, task.id)
  local next_id = place == 'first' and call('ZRANGE', key, 0, 0)[1]
  if next_id then
    local next_task = load_task(next_id)
    next_task.place = 'first'
    ready.add(next_task)
  end
end
