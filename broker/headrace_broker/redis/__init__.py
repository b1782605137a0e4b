"""The store on Redis 7.0 and up, or Valkey.

Every key of an app starts with `headrace:{app}:`, braces included. After that:

    format             string   `FORMAT`
    gate               string   a `Gate`, if the app has been copied to or from here
    shards             string   on a cluster, how many shards the app has
    confirmed          string   empty; a process sets it to have a write of its own for the replicas to confirm
    r:RECORD           hash     a record
    i:INDEX            zset     an index
    inbox:INBOX        stream   one bundle an entry; what was consumed is trimmed
    holders            hash     inbox -> the member that consumes it
    fences             hash     member -> id of its consumer's last write
    lease_ends         hash     member -> end of its lease
    adverts            hash     member -> advert; a string while a store that 0.1.0 wrote is shut
    tasks              hash     id -> data, whether waiting or claimed
    lane:SUBQUEUE      zset     waiting ids, scored by minus their priority
    subqueues          set      the subqueues that aren't empty
    with_tenants       set      those of them that have had a tenant's task since they were last empty
    turns              hash     a digest of some subqueues, and a score -> whose turn it is there
    wakeup:SUBQUEUE    zset     exists while the subqueue isn't empty, for claimers to block on
    hurry:SUBQUEUE     zset     the same for claimers that linger, which the tasks of a streak don't wake
    claimed:MEMBER     set      ids
    intents:MEMBER     hash     claimed id -> the server's incarnation, and the message for when that has changed
    aborts             set      claimed ids that were recalled with `abort`
    recalled           set      claimed ids that were recalled at all
    wake:TOKEN         any      cuts one blocking read short, and expires
    staged:TOKEN       list     the pieces of a request that is too large to send at once
    staged             zset     those keys, by when they were last added to
    chunks:DIGEST      hash     UPLOAD:NUMBER -> bytes; UPLOAD is random, or `single` for a blob that came in one piece
    blobs              hash     digest of a whole blob -> UPLOAD:COUNT
    holds:OWNER        set      the digests that an owner references
    refs               hash     digest -> number of owners
    reservations       zset     digest, scored by the end of its reservation
    unheld             zset     digest, scored by when its last owner released it
    new                set      digests that were reserved once, before they were stored, and never referenced

Notices are published to `notice:DB:CHANNEL` under the same prefix. A store that was upgraded from format 1 also has
the keys that stop 0.1.0's scripts: see `lua/shared/format.lua`. A new kind of key that must move with its app goes in
`raw.py` too.
"""

from headrace_broker.redis.store import RedisStore

__all__ = ["RedisStore"]
