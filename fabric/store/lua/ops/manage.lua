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

-- deploy: store the app's settings and addresses. With `sole`, whatever was deployed before is over:
-- its hosts are dead, and its addresses go unless they have work. Replies: the addresses that stay for that.
function ops.deploy(new_settings, entries, people, sole)
  settings = new_settings
  call('SET', prefix .. 'settings', encode(settings))
  local stranded, declared = {}, {}
  for _, entry in ipairs(entries) do declared[entry.address] = true end
  if sole then
    for _, token in ipairs(call('HKEYS', prefix .. 'hosts')) do hosts.evict(token, true) end
    for _, address in ipairs(call('HKEYS', prefix .. 'addresses')) do
      if not declared[address] and ready.backlog(load_queue(address)) > 0 then
        stranded[#stranded + 1] = address
      elseif not declared[address] or addresses.spec(address).subscribers then
        call('HDEL', prefix .. 'addresses', address)
        call('HDEL', prefix .. 'tools', address)
      end
    end
    call('UNLINK', prefix .. 'people')
  end
  addresses.forget()

  for _, entry in ipairs(entries) do
    local spec, earlier = entry.spec, addresses.spec(entry.address)
    if spec.subscribers then
      -- Another deployment's agents stay subscribed.
      for _, subscriber in ipairs(earlier and earlier.subscribers or {}) do
        if not declared[subscriber] then table.insert(spec.subscribers, subscriber) end
      end
    else
      local queue = edit_queue(entry.address)
      queue.missing_after = nil
      breaker.close(queue)
    end
    call('HSET', prefix .. 'addresses', entry.address, encode(spec))
    if entry.tool then call('HSET', prefix .. 'tools', entry.address, entry.tool) end
  end
  for first = 1, #people, CHUNK do
    call('SADD', prefix .. 'people', unpack(people, first, math.min(first + CHUNK - 1, #people)))
  end
  addresses.forget()
  memory.measure()
  return stranded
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
