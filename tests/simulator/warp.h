// What a translated kernel may use. Registers hold bits; these give them a type.
#pragma once
#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8, b8, pred;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define CAST(To, From, value) ((union { From from; To to; }){value}).to
#define ROUNDED(T, mode, value) \
  ({ fesetround(mode); volatile T result_ = (value); fesetround(FE_TONEAREST); result_; })
#define LOAD(T, address, line) (*(T *)checked((u64)(address), sizeof(T), 0, line))
#define ATOMIC(T, address, line) (&LOAD(T, address, line))
#define STORE(T, address, value, line) \
  { T new_ = (value); *(T *)checked((u64)(address), sizeof(T), &new_, line) = new_; }

enum { LANES = 32, SHARED_BYTES = 1 << 16 };

extern u32 lane, block, blocks;
extern void **parameters;
extern u8 shared_memory[SHARED_BYTES];

void allow(u64 start, u64 size);
void *checked(u64 address, int size, const void *written, int line);
void fail(const char *what, int line);
void sync_warp(int line);
u32 ballot(int flag, int line);
u32 shuffle(u32 value, u32 source, int line);

// For the profile: see lockstep.c.
extern int is_tracing;
void trace_block(int basic_block);
void trace_access(u64 address, int is_global, int is_store);
void replay_traces(void);
