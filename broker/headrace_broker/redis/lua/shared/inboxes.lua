-- `post` gathers messages into bundles, as `bundles.py` does. `send_posted` must follow.
local BUNDLE_MESSAGES, BUNDLE_BYTES = 64, 65536
local bundles, bundle_bytes = {}, {}

local function send_bundle(inbox, bundle)
  call('XADD', prefix .. 'inbox:' .. inbox, '*', '', cmsgpack.pack(bundle))
  bundles[inbox] = nil
end

local function post(inbox, message)
  local bundle, bytes = bundles[inbox], #message
  if bundle then
    bundle[#bundle + 1] = message
    bytes = bytes + bundle_bytes[inbox]
  else
    bundle = {message}
    bundles[inbox] = bundle
  end
  bundle_bytes[inbox] = bytes
  if #bundle == BUNDLE_MESSAGES or bytes >= BUNDLE_BYTES then
    send_bundle(inbox, bundle)
  end
end

local function send_posted()
  for inbox, bundle in pairs(bundles) do
    send_bundle(inbox, bundle)
  end
end
