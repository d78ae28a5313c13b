-- The tools of a server outside, whose agent's hosts watch it and call it.

-- offer_tools: whether the caller reaches its server and, if so, the listing of its tools.
-- While no host of the queue reaches it, its breaker is open and it has no tools. Replies: 0.
function ops.offer_tools(address, is_reached, tools)
  local queue = edit_queue(address)
  local own = queue.hosts[caller]
  if not own then return 0 end
  if is_reached then
    if not own.reaches then breaker.close(queue) end
    own.reaches = true
    call('HSET', prefix .. 'tools', address, tools)
    return 0
  end
  own.reaches = nil
  for _, host in pairs(queue.hosts) do
    if host.reaches then return 0 end
  end
  call('HDEL', prefix .. 'tools', address)
  queue.failures = settings.breaker_failures
  breaker.count_failure(queue, {id = address})
  return 0
end

-- deployed_tools: the descriptions of the agents and channels, up or not, without any server's listing.
function queries.deployed_tools()
  local found = {}
  for _, address in ipairs(call('HKEYS', prefix .. 'tools')) do
    if string.sub(address, 1, 4) ~= 'mcp:' then found[#found + 1] = call('HGET', prefix .. 'tools', address) end
  end
  return found
end

-- begin_effect: the task is about to do what must not be done twice. A replay starts afresh.
-- Replies: true | false (an earlier run began it) | a refusal.
function ops.begin_effect(id, run)
  local task = hosts.fenced(id, run)
  if not task then return refuse('fenced') end
  if (task.effect or 0) > (task.reopened or 0) then return false end
  task.effect = next_seq()
  save(task)
  return true
end

-- void_effect: it is known not to have been done. Replies: 0.
function ops.void_effect(id, run)
  local task = hosts.fenced(id, run)
  if task then
    task.effect = nil
    save(task)
  end
  return 0
end
