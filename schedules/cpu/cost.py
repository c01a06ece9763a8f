"""The cost model: about how many cycles a schedule takes on one core, from the CPU's facts alone."""

import math
from dataclasses import dataclass, replace

from netkiln.dsl.cook_toom import fast_filter
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.quantize import Quantize
from netkiln.rounding import ceil_div, round_up
from netkiln.schedules.cpu.tiled import pixel_axes
from netkiln.schedules.integers import winograd_terms
from netkiln.schedules.layout import WAY_BYTES
from netkiln.schedules.records import Tiling
from netkiln.schedules.spec import StageSpec
from netkiln.targets.description import Cpu
from netkiln.targets.gpu.description import Gpu

FLOAT = 4
_LINE_BYTES = 64
#: The share of a cache that one stream of data can count on.
USABLE = 0.7
#: Cycles to enter a tile's reduction and leave it, beyond the work done there.
_TILE_OVERHEAD = 14
_LOOP_OVERHEAD = 2
#: Cycles to round a vector to integers and narrow it.
_ROUNDING = 2
_KERNEL_OVERHEAD = 300
#: How much the time that a second thread would waste counts against the time on one thread.
THREADED_WEIGHT = 0.3
#: The share of a fetch that stays exposed when prefetched, and the share that the hardware alone hides.
_PREFETCH_FRICTION, _UNAIDED_OVERLAP = 0.15, 0.4


@dataclass(frozen=True)
class Machine:
    """A CPU, and how fast the weights of the network at hand reach it."""

    cpu: Cpu
    weight_bytes_per_cycle: float
    #: The GPU that the CPU drives, if any.
    gpu: Gpu | None = None
    #: Whether the library has room for Winograd's weights.
    may_enlarge_weights: bool = True

    @staticmethod
    def running(cpu: Cpu, weight_bytes: int) -> "Machine":
        return Machine(cpu, cpu.l3_bytes_per_cycle if weight_bytes < cpu.l3_bytes else cpu.memory_bytes_per_cycle)

    def reread(self, size: float) -> float:
        """Cycles per byte, to read `size` bytes again and again."""
        if size <= self.cpu.l1_bytes * USABLE:
            return 0
        spilled = min(max(size / self.cpu.l2_bytes - USABLE, 0) / USABLE, 1)
        return (1 - spilled) / self.cpu.l2_bytes_per_cycle + spilled / self.cpu.l3_bytes_per_cycle


@dataclass(frozen=True)
class Product:
    """A block of matrix product: `channels` outputs at `columns` x `rows` pixels, each a sum of `depth` terms."""

    channels: int
    columns: int
    rows: int
    depth: int
    #: The extent of the innermost loop over the terms.
    run: int
    #: Operations on each result after its sum.
    finish: float = 1
    #: Products that one instruction adds into each sum. `depth` and `run` count such instructions.
    terms: int = 1
    #: How many of the L1 cache's sets the inputs of neighbouring columns fall in.
    sets: int = WAY_BYTES // _LINE_BYTES

    def passes(self, tiling: Tiling) -> int:
        return ceil_div(self.columns, tiling.columns) * ceil_div(self.rows, tiling.rows)

    def panels(self, tiling: Tiling) -> int:
        return ceil_div(self.channels, tiling.width)

    def cached_columns(self, cpu: Cpu) -> int:
        """The inputs of any more columns push each other out of the L1 cache at every step."""
        return self.sets * cpu.l1_bytes // WAY_BYTES

    def cycles(self, tiling: Tiling, machine: Machine, weights_reread: float, shares_pixels: bool = True) -> float:
        """`weights_reread` is how many bytes of weights come between two reads of the same one."""
        cpu, pixels = machine.cpu, tiling.columns * tiling.rows
        sums = pixels * tiling.vectors
        loads = tiling.vectors * (1 + tiling.prefetch / 2) + (pixels if shares_pixels else sums)
        fetch = tiling.width * FLOAT * machine.reread(weights_reread)
        fetch += max(tiling.columns - self.cached_columns(cpu), 0) * _LINE_BYTES / cpu.l2_bytes_per_cycle
        step = _overlapped(sums / cpu.multiply_adds, loads / cpu.loads, fetch, cpu.multiply_add_latency)
        step += max(fetch - step / 3, 0) * tiling.prefetch  # prefetched lines take their turn at a busy L2 cache
        finish = self.finish + math.log2(tiling.depth_lanes) * 1.25
        tile = self.depth * (step / tiling.depth_lanes + _LOOP_OVERHEAD / self.run) + sums * finish + _TILE_OVERHEAD
        return self.passes(tiling) * self.panels(tiling) * tile


def _overlapped(*cycles: float) -> float:
    """Limits that hold at once. The result is near the largest, and higher when another comes close to it."""
    return float(sum(value**4 for value in cycles) ** 0.25)


def product_of(spec: StageSpec) -> Product:
    axis = spec.channel_axis
    assert axis is not None
    extents = [*(spec.shape[other] for other in pixel_axes(spec, axis)), 1, 1]
    depth = max(spec.anchor.operations(spec.output.type, *spec.anchor_inputs) // 2 // spec.output.type.size, 1)
    run = spec.anchor_inputs[1].shape[1] if isinstance(spec.anchor, Conv) and not spec.is_channelwise else depth
    finish = 1 + sum(_ROUNDING if isinstance(node.layer, Quantize) else 0.5 for node in spec.nodes[1:])
    block = Product(
        spec.shape[axis], extents[0], extents[1], depth // spec.terms, run // spec.terms, finish, spec.terms
    )
    if not isinstance(spec.anchor, Dense | Matmul) or not (rows := spec.operands[0]).layout.order[1:]:
        return block
    step = rows.layout.strides[rows.layout.order[1]] * rows.type.dtype.itemsize
    return replace(block, sets=min(WAY_BYTES // math.gcd(step, WAY_BYTES), block.sets))


@dataclass(frozen=True)
class Residence:
    """Where a stage finds its data. By default it is a kernel by itself."""

    #: Whether its input, and its output, belong to a chain and never leave the cache.
    reads_chain: bool = False
    writes_chain: bool = False
    #: The bytes that the whole chain goes over at each step.
    working_bytes: float = 0
    slides: bool = False
    #: How many blocks the channels are divided into.
    blocks: int = 1


def stage_cycles(spec: StageSpec, tiling: Tiling, machine: Machine, residence: Residence | None = None) -> float:
    residence = residence or Residence()
    if tiling.winograd:
        compute = _winograd_cycles(spec, tiling, machine)
    elif spec.channel_axis is None:
        compute = spec.operations / tiling.lanes
    elif spec.is_channelwise:
        compute = _channelwise_cycles(spec, tiling, machine, residence)
    else:
        compute = _product_cycles(spec, tiling, machine, residence)
    launch = 0 if residence.reads_chain else _KERNEL_OVERHEAD
    return math.hypot(compute, _traffic_cycles(spec, tiling, machine, residence)) + launch


def _traffic_cycles(spec: StageSpec, tiling: Tiling, machine: Machine, residence: Residence) -> float:
    """To move the activations. Part of that hides behind arithmetic."""
    read = [0 if operand.is_constant else operand.type.nbytes for operand in spec.operands] or [0]
    chained = read[0] * residence.reads_chain + spec.output.type.nbytes * residence.writes_chain
    written = 0 if residence.writes_chain else spec.output.type.nbytes
    stored = sum(read[residence.reads_chain :]) + written
    walks = residence.blocks
    if tiling.outer == "channels" and not residence.slides and walks == 1:
        walks = ceil_div(spec.shape[tiling.axis], tiling.width)
    # A walk over some of the channels rereads the input, and moves the rest in pieces that prefetchers miss.
    reread = 0 if residence.reads_chain or spec.is_channelwise else read[0] * (walks - 1)
    scattered = (stored if spec.is_channelwise else written) * (walks > 1) / tiling.vectors
    outside = (stored + written + scattered) * machine.reread(stored + residence.working_bytes)
    return outside + reread * machine.reread(read[0]) + chained * machine.reread(residence.working_bytes)


def _product_cycles(spec: StageSpec, tiling: Tiling, machine: Machine, residence: Residence) -> float:
    product = product_of(spec)
    images = spec.output.type.size // (product.channels * product.columns * product.rows)
    panels, passes = product.panels(tiling), product.passes(tiling) * images
    panel = product.depth * tiling.width * (FLOAT if spec.terms == 1 else spec.terms)
    groups = spec.anchor.groups if isinstance(spec.anchor, Conv) else 1
    shares_pixels = groups == 1 or product.channels // groups % tiling.width == 0
    between = panel * (panels / residence.blocks if tiling.outer == "pixels" else 1)
    if residence.slides and tiling.columns == product.columns:
        between = residence.working_bytes
    compute = images * product.cycles(tiling, machine, between, shares_pixels)
    if residence.slides:
        compute += images * product.rows * _overflow(panel * panels, residence.working_bytes, machine)
    is_spread = tiling.prefetch and (tiling.outer == "channels" or passes == 1)
    return _with_fetch(compute, panel * panels / machine.weight_bytes_per_cycle, passes, is_spread)


def _with_fetch(compute: float, fetch: float, passes: float, is_spread: bool) -> float:
    """Arithmetic together with fetching its weights. Unless prefetched they arrive in the first pass, and late."""
    if is_spread:
        return _overlapped(compute, fetch) + fetch * _PREFETCH_FRICTION
    return compute + max(fetch * _UNAIDED_OVERLAP, fetch - compute / passes * _UNAIDED_OVERLAP)


def _overflow(size: float, working_bytes: float, machine: Machine) -> float:
    """The further cycles to read `size` bytes, if the working set is too large for the L2 cache."""
    return size * max(machine.reread(working_bytes) - 1 / machine.cpu.l2_bytes_per_cycle, 0)


def _channelwise_cycles(spec: StageSpec, tiling: Tiling, machine: Machine, residence: Residence) -> float:
    cpu, product, across = machine.cpu, product_of(spec), spec.window[-1]
    tap_rows = math.prod(span.taps for span in spec.window[:-1])
    sums = tiling.columns * tiling.rows * tiling.vectors
    distinct = min((tiling.columns - 1) * across.stride + across.reach, tiling.columns * across.taps) * tiling.rows
    loads = tiling.vectors * (distinct + across.taps * isinstance(spec.anchor, Conv))
    latency = across.taps * cpu.multiply_add_latency / 2
    # Each input row is read again for the next output row, after a row of the channels that are walked together.
    together = (
        tiling.width if tiling.outer == "channels" and not residence.slides else product.channels / residence.blocks
    )
    fetch = loads * tiling.lanes * FLOAT * machine.reread(tap_rows * product.columns * across.stride * together * FLOAT)
    step = _overlapped(sums * across.taps / cpu.multiply_adds, loads / cpu.loads, latency, fetch * 1.5)
    tile = tap_rows * (step + _LOOP_OVERHEAD) + sums * product.finish + _TILE_OVERHEAD / 2
    images = spec.output.type.size // (product.channels * product.columns * product.rows)
    return images * product.passes(tiling) * product.panels(tiling) * tile


def winograd_product(spec: StageSpec, height: int, width: int, down: int, across: int) -> Product:
    """The product that one plane of one block makes."""
    rows, columns = (
        fast_filter(m, span.taps, span.stride) for m, span in zip((height, width), spec.window, strict=True)
    )
    depth = spec.anchor_inputs[0].shape[1] // winograd_terms(spec)
    return Product(spec.shape[1], across, down, depth * rows.depth * columns.depth, depth, terms=winograd_terms(spec))


def _winograd_cycles(spec: StageSpec, tiling: Tiling, machine: Machine) -> float:
    tiles, cpu = tiling.winograd, machine.cpu
    assert tiles
    (images, channels, height, width), (_, depth, _, input_width) = spec.shape, spec.anchor_inputs[0].shape
    rows, columns = (
        fast_filter(m, s.taps, s.stride) for m, s in zip((tiles.height, tiles.width), spec.window, strict=True)
    )
    product = winograd_product(spec, tiles.height, tiles.width, tiles.down, tiles.across)
    if spec.nodes[0].type.dtype.kind != "f":
        # Two transformed integers fill a word. The weights grow eightfold, and push the network's out of the cache.
        depth, machine = ceil_div(depth, 2), Machine(cpu, cpu.memory_bytes_per_cycle / 2)
    planes, panels, count = rows.planes * columns.planes, product.panels(tiling), tiles.down * tiles.across
    bands = images * ceil_div(height, tiles.height * tiles.down)
    blocks = bands * ceil_div(width, tiles.width * tiles.across)

    terms = len(rows.inputs) * (len(columns.inputs) if tiles.width > 1 else spec.window[1].stride)
    lifted = count * terms * depth * FLOAT
    products = count * planes * tiling.width * FLOAT
    weights = planes * panels * product.depth * tiling.width * FLOAT
    multiply = planes * product.cycles(tiling, machine, product.depth * tiling.width * FLOAT)
    resident, passes = weights + lifted + products, product.passes(tiling)
    cold = _with_fetch(multiply, weights / machine.weight_bytes_per_cycle, passes, tiling.prefetch)
    warm = _with_fetch(multiply, _overflow(weights, resident, machine) * 2, passes, tiling.prefetch)

    is_planar = tiles.width == 1 and not spec.operands[0].layout.is_contiguous(1)
    vectors_in = depth / cpu.lanes() if is_planar else ceil_div(depth, cpu.lanes())
    lift = (
        (blocks * count if tiles.width > 1 else bands * tiles.down * input_width / spec.window[1].stride)
        * terms
        * vectors_in
    )
    lift *= (
        1 + rows.planes / 5 + (columns.planes / 5 if tiles.width > 1 else 0) + cpu.vector_bytes * machine.reread(lifted)
    )
    if not is_planar and not spec.operands[0].layout.is_contiguous(1):
        lift *= cpu.lanes() / 2
    lower = blocks * count * planes * round_up(channels, tiling.width) / tiling.lanes
    lower *= 1 + (0.5 if tiles.width > 1 else 0) + cpu.vector_bytes * machine.reread(products) * 1.5
    crowding = math.sqrt(max(planes / 36, 1))  # a tile that outgrows the registers
    lift, lower = lift * crowding, lower * crowding
    reread = blocks * panels * _overflow(lifted + products, resident, machine)
    finish = spec.output.type.size / tiling.lanes * product_of(spec).finish
    total = cold + (blocks - 1) * warm + lift + lower + reread + finish
    # One schedule serves any number of threads, so it pays for some of what two would waste.
    tasks = blocks if tiles.width > 1 else bands
    wasted = lift * 2 + total * (panels % 2) / panels if tasks == 1 else total * (tasks % 2) / tasks
    return total + wasted * THREADED_WEIGHT
