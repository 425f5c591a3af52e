// Runs a kernel one block at a time, with the 32 lanes of a block as coroutines. Each lane runs
// alone until it must wait for the others, which is the harshest order that a card may choose.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <setjmp.h>
#include <stdio.h>
#include <ucontext.h>

#include "warp.h"

// Unoptimised, a long kernel takes a stack of some hundred kilobytes.
enum { STACK_BYTES = 4000000, MOST_SPANS = 1024, CELL_BITS = 18 };
enum Stop { EXITED, AT_SYNC, AT_EXCHANGE };

u32 lane, block, blocks;
void **parameters;
u8 shared_memory[SHARED_BYTES] __attribute__((aligned(16)));
char fault[256];

static void (*kernel)(void);
static u8 stacks[LANES][STACK_BYTES] __attribute__((aligned(16)));
static jmp_buf scheduler, resume[LANES];
static struct { enum Stop why; int line; } stops[LANES];
static u32 offered[LANES], exchanged[LANES];

// Scheduling

static void stop(enum Stop why, int line) {
  stops[lane].why = why, stops[lane].line = line;
  if (!_setjmp(resume[lane])) _longjmp(scheduler, 1);
}

void fail(const char *what, int line) {
  snprintf(fault, sizeof fault, "%s at PTX line %d, in lane %u of block %u", what, line, lane, block);
  _longjmp(scheduler, 1);
}

void sync_warp(int line) { stop(AT_SYNC, line); }

u32 shuffle(u32 value, u32 source, int line) {
  offered[lane] = value;
  stop(AT_EXCHANGE, line);
  return exchanged[source % LANES];
}

u32 ballot(int flag, int line) {
  u32 votes = 0;
  shuffle(flag, 0, line);
  for (int k = 0; k < LANES; k++) votes |= exchanged[k] << k;
  return votes;
}

static void lane_main(void) {
  for (;;) stop(EXITED, 0), kernel();
}

static void start_lanes(void) {
  static ucontext_t context;
  for (lane = 0; lane < LANES; lane++) {
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[lane], .ss_size = STACK_BYTES};
    makecontext(&context, lane_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
}

// Memory

static struct { u64 start, size; } spans[MOST_SPANS];
static int span_count;

// The latest accesses to an address. Two addresses may share a cell, which can only hide a race.
static struct Cell {
  u64 address, period;
  u32 readers, writers;  // lanes, in this period
  int was_written;       // in this block
} cells[1 << CELL_BITS];
// A period lasts from one sync to the next. A vote or a shuffle orders no memory, so it ends none.
static u64 period, first_of_launch, first_of_block;

void allow(u64 start, u64 size) {
  if (span_count < MOST_SPANS) spans[span_count].start = start, spans[span_count++].size = size;
}

static void check_race(u64 address, int size, const void *written, int line) {
  struct Cell *cell = &cells[address * 0x9E3779B97F4A7C15 >> (64 - CELL_BITS)];
  int is_shared = address - (u64)shared_memory < SHARED_BYTES;
  int changes = written && memcmp((void *)address, written, size);
  u32 me = 1u << lane;
  if (cell->address != address || cell->period < (is_shared ? first_of_block : first_of_launch))
    *cell = (struct Cell){address, period};
  if (cell->period < first_of_block) {
    if (changes || (cell->was_written && !written)) fail("a race with another block", line);
    return;
  }
  if (cell->period != period) *cell = (struct Cell){address, period, 0, 0, cell->was_written};
  if (!written) {
    if (cell->writers && !(cell->writers & me)) fail("a race: a read of another lane's write", line);
    cell->readers |= me;
  } else if (changes) {
    if ((cell->readers | cell->writers) & ~me) fail("a race: a write under another lane", line);
    cell->writers = me, cell->was_written = 1;
  } else if (cell->writers) {
    cell->writers |= me;  // lanes may all write the same value
  }
}

void *checked(u64 address, int size, const void *written, int line) {
  static u16 latest[1 << 12];  // the span that each line last used
  u16 *span = &latest[line % (1 << 12)];
  if (address % size) fail("a misaligned access", line);
  int is_local = address - (u64)stacks[lane] < STACK_BYTES;
  if (is_tracing)
    trace_access(address, !is_local && address - (u64)shared_memory >= SHARED_BYTES, !!written);
  if (is_local) return (void *)address;
  for (int tried = 0; tried <= span_count; tried++, *span = (*span + 1) % span_count)
    if (*span < span_count && address >= spans[*span].start &&
        address + size <= spans[*span].start + spans[*span].size) {
      check_race(address, size, written, line);
      return (void *)address;
    }
  fail("an access out of bounds", line);
  return 0;
}

// Launching

static void run_block(void) {
  memset(shared_memory, 0xA5, SHARED_BYTES);
  first_of_block = ++period;
  do {
    for (lane = 0; lane < LANES && !*fault; lane++)
      if (!_setjmp(scheduler)) _longjmp(resume[lane], 1);
    for (int k = 1; k < LANES && !*fault; k++)
      if (stops[k].why != stops[0].why)
        snprintf(fault, sizeof fault, "lanes 0 and %d wait apart, at PTX lines %d and %d (0 is the end)",
                 k, stops[0].line, stops[k].line);
    if (is_tracing) replay_traces();
    memcpy(exchanged, offered, sizeof offered);
    period += stops[0].why == AT_SYNC;
  } while (!*fault && stops[0].why != EXITED);
}

// After `allow` has named each array that the kernel is given. It leaves any error in `fault`.
void run_grid(void (*entry)(void), u32 grid, void **arguments) {
  kernel = entry, blocks = grid, parameters = arguments, *fault = 0;
  first_of_launch = period + 1;
  start_lanes();
  for (block = 0; block < blocks && !*fault; block++) run_block();
  span_count = 0;
}
