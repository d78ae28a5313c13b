-- join: start the caller's lease as a host of `about.queue`. An earlier life of the same replica is over.
-- Replies: 0 | a refusal (nothing written).
function ops.join(about, capacity)
  if not addresses.spec(about.queue) then return refuse('unknown', about.queue) end
  local queue = edit_queue(about.queue)
  for token, host in pairs(queue.hosts) do
    if host.replica == about.replica and host.life ~= about.life then hosts.evict(token, true) end
  end
  queue.hosts[caller] = {replica = about.replica, life = about.life, capacity = capacity, held = 0}
  queue.missing_after, queue.resting_until = nil, nil
  call('HSET', prefix .. 'hosts', caller, encode(about))
  call('ZADD', prefix .. 'leases', now + settings.lease, caller)
  hosts.pulse()
  return 0
end

-- renew: extend a lease and store its heartbeat. `id` and `run` name a claim that the host wonders about.
-- Replies: "lost" | "revoked" (renewed, but that task has ended) | 0.
function queries.renew(about, id, run)
  if not call('ZSCORE', prefix .. 'leases', caller) then return 'lost' end
  call('HSET', prefix .. 'hosts', caller, encode(about))
  call('ZADD', prefix .. 'leases', now + settings.lease, caller)
  hosts.pulse()
  return id and not hosts.fenced(id, run) and 'revoked' or 0
end

-- set_capacity: how many tasks the caller may hold, waiting ones included. Replies: 0.
function ops.set_capacity(name, capacity)
  local host = edit_queue(name).hosts[caller]
  if host then host.capacity = capacity end
  return 0
end

-- evict: end a host's lease now. Only if it `crashed` does that count against its tasks. Replies: 0.
function ops.evict(token, crashed)
  hosts.evict(token, crashed)
  return 0
end

-- resync: list the caller's claims in a notice, so that it falls in order with the claims themselves.
function queries.resync()
  local claims = {}
  for place, id in ipairs(call('SMEMBERS', prefix .. 'held:' .. caller)) do
    local task = load_task(id)
    claims[place] = {id, task.run, task.ended ~= nil}
  end
  notices.send(caller, {'holding', claims})
  return 0
end

-- claimed: the whole of a claim that came without its bodies, or not at all. Replies: the notice | false.
function queries.claimed(id, run)
  local task = hosts.held(id, run)
  return task and ready.claim_notice(task, true) or false
end
