-- `post` gathers messages into parcels, as `parcels.py` does. `send_posted` must follow.
local PARCEL_MESSAGES, PARCEL_BYTES = 64, 65536
local parcels, parcel_bytes = {}, {}

local function send_parcel(inbox, parcel)
  call('XADD', prefix .. 'inbox:' .. inbox, '*', '', cmsgpack.pack(parcel))
  parcels[inbox] = nil
end

local function post(inbox, message)
  local parcel, bytes = parcels[inbox], #message
  if parcel then
    parcel[#parcel + 1] = message
    bytes = bytes + parcel_bytes[inbox]
  else
    parcel = {message}
    parcels[inbox] = parcel
  end
  parcel_bytes[inbox] = bytes
  if #parcel == PARCEL_MESSAGES or bytes >= PARCEL_BYTES then
    send_parcel(inbox, parcel)
  end
end

local function send_posted()
  for inbox, parcel in pairs(parcels) do
    send_parcel(inbox, parcel)
  end
end
