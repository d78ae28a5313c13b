-- mailbox: the order of one key. Its holder keeps it until it ends or is handed off, through
-- retries, crashes and waits; only the holder is ever ready.

function mailbox.holder(task)
  return load_task(call('HGET', prefix .. 'holders', addresses.mailbox_name(task)))
end

function mailbox.followers_key(task)
  return prefix .. 'behind:' .. addresses.mailbox_name(task)
end

local function queue_behind_holder(task)
  local holder = mailbox.holder(task)
  call('ZADD', mailbox.followers_key(task), next_seq(), task.id)
  task.state, task.since, task.place, holder.followed = 'queued', now, 'behind', true
  save(task)
  save(holder)
  receiving.offer(holder)
  deadlock.check(task)
end

function mailbox.enter(task)
  local name = addresses.mailbox_name(task)
  if name then
    if call('HSETNX', prefix .. 'holders', name, task.id) == 0 then return queue_behind_holder(task) end
    task.place = 'first'
  end
  ready.add(task)
end

function mailbox.leave(task)
  local place, followed = task.place, task.followed
  if not place then return end
  task.place = nil
  if followed then task.followed = nil end
  if place == 'behind' then return call('ZREM', mailbox.followers_key(task), task.id) end

  local name, next_id = addresses.mailbox_name(task), followed and call('ZPOPMIN', mailbox.followers_key(task))[1]
  if task.on_hold and not next_id then routes.drained(task) end
  if not next_id then return later('HDEL', prefix .. 'holders', name) end
  call('HSET', prefix .. 'holders', name, next_id)
  local next_task = load_task(next_id)
  next_task.place, next_task.followed = 'first', true
  ready.add(next_task, true)
end
