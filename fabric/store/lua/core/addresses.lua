-- addresses: what can be reached, and which queue serves it.

local ROUTER, CAMPAIGNS = 'system:router', 'system:campaigns'
local QUEUES = {person = ROUTER, audience = CAMPAIGNS}
local specs, schemes

function addresses.forget()
  specs, schemes = {}, {}
end
resets[#resets + 1] = addresses.forget

local function scheme_of(address)
  schemes[address] = string.match(address, '^(%a+):') or ''
  return schemes[address]
end

function addresses.queue_name(address)
  return QUEUES[schemes[address] or scheme_of(address)] or address
end

function addresses.is_for_people(address)
  local scheme = schemes[address] or scheme_of(address)
  return scheme == 'person' or scheme == 'channel'
end

function addresses.is_topic(address)
  return (schemes[address] or scheme_of(address)) == 'topic'
end

function addresses.is_audience(address)
  return (schemes[address] or scheme_of(address)) == 'audience'
end

-- {attempts, stateful, handoff} for an agent, a channel or a person; {subscribers} for a topic.
function addresses.spec(address)
  local spec = specs[address]
  if spec == nil then
    spec = false
    if scheme_of(address) ~= 'person' or people.exists(string.sub(address, #'person:' + 1)) then
      local packed = call('HGET', prefix .. 'addresses', addresses.queue_name(address))
      spec = packed and decode(packed)
    end
    specs[address] = spec
  end
  return spec
end

-- In an audience's address every tag is in quotes. One that may be nobody's has a `?` after them.
function addresses.check_tags(address)
  for _, tag, optional in string.gmatch(address, '(["\'])(.-)%1(%??)') do
    if optional == '' and people.surely_lack(tag) then return refuse('unknown_tag', {address, tag}) end
  end
end

-- A refusal, unless `address` can take a task with this key.
function addresses.check(address, key)
  local spec = addresses.spec(address)
  if not spec or (schemes[address] or scheme_of(address)) == 'system' then
    return refuse(addresses.is_audience(address) and 'no_channels' or 'unknown', address)
  end
  if schemes[address] == 'audience' then return addresses.check_tags(address) end
  if spec.stateful and not key then return refuse('needs_key', address) end
  if not spec.subscribers then return end
  for _, subscriber in ipairs(spec.subscribers) do
    local refusal = addresses.check(subscriber, key)
    if refusal then return refusal end
  end
end

-- A person's mail is ordered per priority, whatever its key.
function addresses.mailbox_name(task)
  local lane = task.key
  if addresses.queue_name(task.to) == ROUTER then lane = (task.priority or 'normal') .. (task.on_hold and '/held' or '') end
  return lane and task.to .. '/' .. lane
end
