-- What operators and supervisors say of a queue.

local function check_queue(address)
  local is_queue = addresses.spec(address) and addresses.queue_name(address) == address
  return (not is_queue or addresses.is_topic(address)) and refuse('no_queue', address)
end

-- pause: stop or resume new claims. Replies: 0 | a refusal.
function ops.pause(address, paused)
  local refusal = check_queue(address)
  if refusal then return refusal end
  edit_queue(address).paused = paused or nil
  return 0
end

-- scale: {least, most} replicas, or false for what the code says. Replies: 0 | a refusal.
function ops.scale(address, range)
  local refusal = check_queue(address)
  if refusal then return refusal end
  edit_queue(address).scale = range or nil
  return 0
end

-- attend: a supervisor answers for queues that have no host. One that is `resting` gets a host when it has
-- work, so it is up for one lease; one that is `failing` cannot start any. Replies: 0.
function queries.attend(resting, failing)
  for _, address in ipairs(resting) do
    local queue = edit_queue(address)
    queue.resting_until, queue.missing_after = now + settings.lease, nil
  end
  for _, address in ipairs(failing) do
    local queue = edit_queue(address)
    queue.resting_until = nil
    if not next(queue.hosts) and not queue.missing_after then breaker.miss_hosts(queue) end
  end
  return 0
end

-- has_ready: Replies: whether any of these queues has a task that a host could take.
function queries.has_ready(names)
  for _, name in ipairs(names) do
    local queue = load_queue(name)
    if ready.backlog(queue) > 0 and not queue.paused then return true end
  end
  return false
end
