-- Tokens: who may use the gateway. Only the hashes of secrets come here, and a grant is opaque JSON.
--
--   tokens           by name: its hash, grant and expiry, and its latest sign-ins
--   token-hashes     for the hash of each token and sign-in, the token's name

local MOST_TOKENS, MOST_SIGN_INS = 10000, 50

local function token_named(name)
  local packed = name and call('HGET', prefix .. 'tokens', name)
  return packed and decode(packed)
end

local function token_for(hash)
  local name = call('HGET', prefix .. 'token-hashes', hash)
  local token = token_named(name)
  if token and not (token.expires and token.expires <= now) then return token, name end
end

-- add_token: a `first` one is added once in an app's life. Replies: "added" | "taken" | "too_many".
function ops.add_token(name, token, first)
  if first then
    if meta.had_token then return 'taken' end
    meta.had_token, meta_changed = true, true
  end
  if token_named(name) then return 'taken' end
  if call('HLEN', prefix .. 'tokens') >= MOST_TOKENS then return 'too_many' end
  token.sign_ins = {}
  call('HSET', prefix .. 'tokens', name, encode(token))
  call('HSET', prefix .. 'token-hashes', token.hash, name)
  return 'added'
end

-- revoke_token: with its sign-ins. Replies: its hash | false.
function ops.revoke_token(name)
  local token = token_named(name)
  if not token then return false end
  for _, sign_in in ipairs(token.sign_ins) do call('HDEL', prefix .. 'token-hashes', sign_in.hash) end
  call('HDEL', prefix .. 'token-hashes', token.hash)
  call('HDEL', prefix .. 'tokens', name)
  return token.hash
end

-- sign_in: let `hash` stand for a token for a while. Replies: false if that is no token's hash.
function ops.sign_in(token_hash, hash, lifetime)
  local token, name = token_for(token_hash)
  if not token or token.hash ~= token_hash then return false end
  table.insert(token.sign_ins, {hash = hash, expires = now + lifetime})
  if #token.sign_ins > MOST_SIGN_INS then
    call('HDEL', prefix .. 'token-hashes', table.remove(token.sign_ins, 1).hash)
  end
  call('HSET', prefix .. 'tokens', name, encode(token))
  call('HSET', prefix .. 'token-hashes', hash, name)
  return true
end

function ops.sign_out(hash)
  local token = token_for(hash)
  if token and token.hash ~= hash then call('HDEL', prefix .. 'token-hashes', hash) end
end

-- grant: Replies: the grant of a valid token or sign-in | false.
function queries.grant(hash)
  local token = token_for(hash)
  if not token then return false end
  if token.hash == hash then return token.grant end
  for _, sign_in in ipairs(token.sign_ins) do
    if sign_in.hash == hash then return sign_in.expires > now and token.grant end
  end
end

function queries.grants()
  local grants = call('HVALS', prefix .. 'tokens')
  for place, packed in ipairs(grants) do grants[place] = decode(packed).grant end
  return grants
end

function queries.had_token()
  return meta.had_token
end
