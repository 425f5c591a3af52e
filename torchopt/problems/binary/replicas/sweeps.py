"""Sweep a group of chains side by side, in float32."""

from typing import NamedTuple

from torchopt.kernels.draws import draw
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, f32, i32, i64, lane, lanes, times, u32, u64

WIDTH = 64  # chains in a group
TERMS = 4  # rows are padded to a multiple of this
FIELD, UNIFORM, ODDS, BETA, RISE, FLIPS, BITS = range(0, 7 * WIDTH, WIDTH)  # places in the scratch
# Some of every flip are refused. Otherwise a sweep could be periodic, or miss some states.
CERTAIN = 2**24 * 15 / 16


class ReplicaSweeps(NamedTuple):
    starts: Array  # of each site's row
    columns: Array  # as places in the scratch
    weights: Array
    linear: Array
    seed: int
    first_chain: int
    first_step: int
    last_step: int
    betas: Array
    rises: Array  # of each chain's energy
    flips: Array
    scratch: Array  # [workers, BITS + sites * WIDTH], with the chains last
    keys: Array  # [workers, 2 * WIDTH]

    SCRATCH = ("scratch", "keys")  # type: ignore[misc]


@device_function
def sweep_replicas(job: ReplicaSweeps, states: Array, group: int, worker: int) -> None:
    """Make the steps of one group. No lane reads what another wrote."""
    work, keys, sites, first = job.scratch[worker], job.keys[worker], len(job.linear), group * WIDTH
    for site in range(sites):
        for k in range(lane(), WIDTH, lanes()):
            work[u64(BITS + site * WIDTH + k)] = f32(states[u64(k * sites + site)])
    for sweep in range(job.first_step // sites, (job.last_step - 1) // sites + 1):
        for k in range(lane(), WIDTH, lanes()):
            bits = draw(draw(job.seed, job.first_chain + first + k), sweep)
            keys[k], keys[WIDTH + k] = i32(bits), i32(bits >> u64(32))
            work[BETA + k], work[RISE + k], work[FLIPS + k] = job.betas[first + k], f32(0), f32(0)
        done = sweep * sites
        for site in range(max(job.first_step - done, 0), min(job.last_step - done, sites)):
            _draw_uniforms(work, keys, site)
            _sum_fields(job, work, site)
            _flip(work, BITS + site * WIDTH)
        for k in range(lane(), WIDTH, lanes()):
            job.rises[first + k] += work[RISE + k]
            job.flips[first + k] += i64(work[FLIPS + k])
    for site in range(sites):
        for k in range(lane(), WIDTH, lanes()):
            states[u64(k * sites + site)] = i32(work[u64(BITS + site * WIDTH + k)])


# A visit is several short loops in 32 bits. As one loop it is half as fast, waiting on itself.


@device_function
def _draw_uniforms(work: Array, keys: Array, site: int) -> None:
    """Draw a uniform number from 0 to 2²⁴ for each chain, by Wellons's lowbias32 hash."""
    salt = u32(site * 0x9E3779B9)
    for k in range(lane(), WIDTH, lanes()):
        x = u32(u32(keys[u64(k)]) + salt)
        x = u32(u32(x ^ x >> u32(16)) * u32(0x7FEB352D))
        x = u32(u32(x ^ x >> u32(15) ^ u32(keys[u64(WIDTH + k)])) * u32(0x846CA68B))
        work[u64(UNIFORM + k)] = f32(i32(x >> u32(8))) + f32(0.5)


@device_function
def _sum_fields(job: ReplicaSweeps, work: Array, site: int) -> None:
    """Sum each chain's field at a site. Products with a bit are exact, so CUDA may fuse them."""
    linear, columns, weights = job.linear[u64(site)], job.columns, job.weights
    for k in range(lane(), WIDTH, lanes()):
        work[u64(FIELD + k)] = linear
    for j in range(job.starts[u64(site)], job.starts[u64(site + 1)], TERMS):
        a, b, c, d = columns[u64(j)], columns[u64(j + 1)], columns[u64(j + 2)], columns[u64(j + 3)]
        p, q, r, s = weights[u64(j)], weights[u64(j + 1)], weights[u64(j + 2)], weights[u64(j + 3)]
        for k in range(lane(), WIDTH, lanes()):
            two = p * work[u64(a + k)] + q * work[u64(b + k)]
            work[u64(FIELD + k)] += two + (r * work[u64(c + k)] + s * work[u64(d + k)])


@device_function
def _flip(work: Array, here: int) -> None:
    """Make each chain's Metropolis test, and flip its bit if it passes.

    exp(x) is a series in x / 16, squared four times. The probabilities are right to 3e-7.
    """
    for k in range(lane(), WIDTH, lanes()):
        delta = (f32(1) - f32(2) * work[u64(here + k)]) * work[u64(FIELD + k)]
        work[u64(FIELD + k)] = delta
        y = times(delta, work[u64(BETA + k)])
        y = y if y > f32(0) else f32(0)
        y = y if y < f32(2) else f32(2)
        z = times(y, y)
        tail = (f32(1 / 2) + times(y, f32(1 / 6))) + times(z, f32(1 / 24) + times(y, f32(1 / 120)))
        work[u64(ODDS + k)] = (f32(1) + y) + times(z, tail)
    for k in range(lane(), WIDTH, lanes()):
        odds = work[u64(ODDS + k)] * work[u64(ODDS + k)]
        odds = (odds * odds) * (odds * odds)
        flip = f32(1) if work[u64(UNIFORM + k)] * odds * odds < f32(CERTAIN) else f32(0)
        work[u64(here + k)] = abs(work[u64(here + k)] - flip)
        work[u64(RISE + k)] += work[u64(FIELD + k)] * flip
        work[u64(FLIPS + k)] += flip
