-- What a deploy stores, and what it asks first.

local function store_topics(entries, ours)
  local topics = {}
  for _, address in ipairs(call('HKEYS', prefix .. 'addresses')) do
    if addresses.is_topic(address) then
      -- Another deployment's agents stay subscribed.
      topics[address] = {}
      for _, subscriber in ipairs(addresses.spec(address).subscribers) do
        if not ours[subscriber] then table.insert(topics[address], subscriber) end
      end
    end
  end
  for _, entry in ipairs(entries) do
    for place, subscriber in ipairs(entry.spec.subscribers or {}) do
      topics[entry.address] = topics[entry.address] or {}
      table.insert(topics[entry.address], place, subscriber)
    end
  end
  for address, subscribers in pairs(topics) do
    if #subscribers == 0 then
      call('HDEL', prefix .. 'addresses', address)
    else
      call('HSET', prefix .. 'addresses', address, encode({subscribers = subscribers}))
    end
  end
end

local function store_queue(entry)
  local queue, earlier = edit_queue(entry.address), addresses.spec(entry.address)
  queue.missing_after = nil
  breaker.close(queue)
  -- An operator's scale holds until the code asks for another.
  if earlier and encode(earlier.replicas) ~= encode(entry.spec.replicas) then queue.scale = nil end
  call('HSET', prefix .. 'addresses', entry.address, encode(entry.spec))
  if entry.tool then call('HSET', prefix .. 'tools', entry.address, entry.tool) end
end

-- deploy: store the app's settings and addresses. With a list of `dropped` addresses, it replaces an
-- earlier deploy rather than adding to it. Replies: 0 | a refusal (nothing written).
function ops.deploy(new_settings, entries, dropped)
  -- Each format has keys of its own, so an older program would take a newer one's app for an empty one.
  local app_prefix, format = string.match(prefix, '^(.*:)(%d+):$')
  local stored_format = call('GET', app_prefix .. 'format') or format
  if stored_format ~= format then return refuse('format', stored_format) end
  call('SET', app_prefix .. 'format', format)

  -- Hosts renew at the old pace until they have read a shorter lease.
  if settings and new_settings.lease < settings.lease then meta.grace = now + settings.lease end
  -- Every tick reads the settings, so the part that only processes need is stored apart.
  call('SET', prefix .. 'whole_settings', new_settings.whole)
  settings, meta_changed, new_settings.whole = new_settings, true, nil
  call('SET', prefix .. 'settings', encode(settings))

  local ours = {}
  for _, address in ipairs(dropped or {}) do ours[address] = true end
  for _, entry in ipairs(entries) do
    ours[entry.address] = true
    if not entry.spec.subscribers then store_queue(entry) end
  end
  store_topics(entries, ours)
  addresses.forget()
  memory.measure()
  -- An idle host reads the settings seldom, as it sweeps.
  for _, token in ipairs(call('ZRANGE', prefix .. 'leases', 0, -1)) do notices.send(token, {'sweep', 0}) end
  return 0
end

-- remove: forget an address, unless it has open tasks. Its state stays. Replies: whether it is gone.
function ops.remove(address)
  if load_queue(address).open > 0 then return false end
  local queue = edit_queue(address)
  queue.paused, queue.scale = nil, nil
  call('HDEL', prefix .. 'addresses', address)
  call('HDEL', prefix .. 'tools', address)
  addresses.forget()
  return true
end

-- tool: an address's description, as it was deployed. Replies: that | false.
function queries.tool(address)
  return call('HGET', prefix .. 'tools', address)
end

-- states: a chunk of an agent's stored state. Replies: {the next cursor, {key, state, key, state...}}.
function queries.states(address, cursor)
  return call('HSCAN', prefix .. 'state:' .. address, cursor, 'COUNT', CHUNK / 5)
end

-- open_tasks: of a chunk of all tasks, those open at `address`. Replies: {the next cursor, {{id, key, payload}...}}.
function queries.open_tasks(address, cursor)
  local page, found = redis_call('SCAN', cursor, 'MATCH', prefix .. 'task:*', 'COUNT', CHUNK), {}
  for _, key in ipairs(page[2]) do
    local task = load_task(string.sub(key, #prefix + #'task:' + 1))
    if task and task.to == address and not task.ended and not task.own then
      found[#found + 1] = {task.id, task.key or '', records.body(task.id)}
    end
  end
  return {page[1], found}
end
