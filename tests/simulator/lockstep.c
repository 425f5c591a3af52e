// Replays the lanes' traces as a real warp would run them: in lock step, splitting where the lanes
// branch apart, and joining again at the branch's immediate post-dominator.
#include <stdlib.h>

#include "warp.h"

enum { MOST_BLOCKS = 1 << 17, SECTOR_BYTES = 32, CACHED_SECTORS = 1024, END = -1 };
enum Kind { BLOCK, LOAD, STORE, NEAR_ACCESS };  // a near access is to shared or local memory

int is_tracing;
int post_dominator[MOST_BLOCKS];  // given by the caller
u64 warp_visits[MOST_BLOCKS], lane_visits[MOST_BLOCKS];
struct { u64 loads, loaded_sectors, missed_loads, stores, stored_sectors; } traffic;

typedef struct { u64 kind : 2, value : 62; } Event;  // the value is a basic block or a sector
static struct { Event *events; u64 count, room, replayed; } traces[LANES];

#define EACH_LANE(k, mask) for (int k = 0; k < LANES; k++) if (mask >> k & 1)

static void append(Event event) {
  typeof(*traces) *trace = &traces[lane];
  if (trace->count == trace->room)
    trace->events = realloc(trace->events, (trace->room = 2 * trace->room + 1024) * sizeof(Event));
  trace->events[trace->count++] = event;
}

void trace_block(int basic_block) { append((Event){BLOCK, basic_block}); }

void trace_access(u64 address, int is_global, int is_store) {
  append((Event){!is_global ? NEAR_ACCESS : is_store ? STORE : LOAD, address / SECTOR_BYTES});
}

static Event *next_event(int k) {
  return traces[k].replayed < traces[k].count ? &traces[k].events[traces[k].replayed] : 0;
}

static int next_block(int k) { return next_event(k) ? (int)next_event(k)->value : END; }

// The cache is direct-mapped, and about the share of an H100's L1 that a few warps leave to one.
static int misses_the_cache(u64 sector) {
  static u64 cached[CACHED_SECTORS];
  u64 *slot = &cached[(sector * 0x9E3779B97F4A7C15 >> 32) % CACHED_SECTORS], earlier = *slot;
  return (*slot = sector) != earlier;
}

// Replays one access by all of these lanes, and returns 0 once their basic block has no more.
static int replay_access(u32 lanes) {
  u64 sectors[LANES];
  int count = 0, kind = BLOCK, is_miss = 0;
  EACH_LANE(k, lanes) {
    Event *event = next_event(k);
    if (!event || event->kind == BLOCK) continue;
    traces[k].replayed++;
    if (event->kind == NEAR_ACCESS) {
      kind = kind == BLOCK ? NEAR_ACCESS : kind;
      continue;
    }
    int place = 0;
    while (place < count && sectors[place] != event->value) place++;
    if (place == count) sectors[count++] = event->value, is_miss |= misses_the_cache(event->value);
    kind = event->kind;
  }
  if (kind == LOAD) traffic.loads++, traffic.loaded_sectors += count, traffic.missed_loads += is_miss;
  if (kind == STORE) traffic.stores++, traffic.stored_sectors += count;
  return kind != BLOCK;
}

static u32 lanes_bound_for(u32 lanes, int basic_block) {
  u32 bound = 0;
  EACH_LANE(k, lanes) bound |= (u32)(next_block(k) == basic_block) << k;
  return bound;
}

// Runs lanes that stand at the same basic block until they reach `join` or their traces end.
static void replay_until(u32 lanes, int join) {
  while (lanes &= ~lanes_bound_for(lanes, END) & ~lanes_bound_for(lanes, join)) {
    int current = next_block(__builtin_ctz(lanes));
    u32 together = lanes_bound_for(lanes, current);
    if (together != lanes) {  // they came back from a call, or a sync, at different places
      replay_until(together, join);
      continue;
    }
    warp_visits[current]++, lane_visits[current] += __builtin_popcount(lanes);
    EACH_LANE(k, lanes) traces[k].replayed++;
    while (replay_access(lanes)) continue;
    for (u32 left = lanes, group; left; left &= ~group) {
      group = lanes_bound_for(left, next_block(__builtin_ctz(left)));
      if (group != lanes) replay_until(group, post_dominator[current]);
    }
  }
}

// The scheduler calls this whenever all the lanes wait, which keeps the traces short.
void replay_traces(void) {
  replay_until(~0u, END);
  for (int k = 0; k < LANES; k++) traces[k].count = traces[k].replayed = 0;
}
