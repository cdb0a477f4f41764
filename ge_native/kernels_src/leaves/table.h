/* Compiles every leaf for the instruction set that includes this file; see vec_types.h.
 * Each header builds on those above it. */
// clang-format off
#include "vec.h"
#include "math.h"
#include "activation.h"
#include "integer_tiles.h"
#if PAIRS_SATURATE
#include "saturation.h"
#include "short_runs.h"
#endif
#include "integer.h"
#include "integer_winograd.h"
#include "blocks.h"
// clang-format on

const IntegerLeaves INTEGER_TABLE = {
    .tile_rows = PAIRS_SATURATE ? PAIR_ROWS : INTEGER_ROWS,
    .tile_cols = INTEGER_PANELS * PANEL,
    .pair_cost = PAIR_COST,
    .integer_product = integer_product,
    .integer_tile_input = integer_tile_input,
    .integer_tiles = integer_tiles,
    .block_bytes = block_bytes,
};

#ifndef DOT_PRODUCTS
// clang-format off
#include "product.h"
#include "block_floats.h"
#include "dots.h"
#include "groups.h"
#include "blend.h"
#include "bilinear.h"
#include "sparse.h"
#include "winograd.h"
#include "signal.h"
#include "depthwise.h"
#include "reduction.h"
#include "folds.h"
#include "ranking.h"
#include "softmax.h"
#include "state.h"
#include "fourier.h"
#include "movement.h"
#include "chain.h"
#include "element.h"
// clang-format on

const Isa ISA_TABLE = {
    .product = product,
    .sparse_product = sparse_product,
    .tile_cols = TILE_COLS,
    .sparse_density = SPARSE_DENSITY,
    .dots = dots,
    .window_dots = window_dots,
    .grouped_pixels = grouped_pixels,
    .blend = blend,
    .sample = sample,
    .quantize = quantize,
    .block_product = block_product,
    .block_rows = block_rows,
    .sum_groups = sum_groups,
    .round_groups = round_groups,
    .winograd_filter = winograd_filter,
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .signal_input = signal_input,
    .signal_output = signal_output,
    .depthwise_row = depthwise_row,
    .depthwise_pixels = depthwise_pixels,
    .reduce_patch = reduce_patch,
    .reduce_rows = reduce_rows,
    .fold = fold,
    .add_to_sums = add_to_sums,
    .sum_deviations = sum_deviations,
    .layer_norm = layer_norm,
    .extremes_of_rows = extremes_of_rows,
    .extremes_of_columns = extremes_of_columns,
    .count_within = count_within,
    .softmax_rows = softmax_rows,
    .softmax_columns = softmax_columns,
    .softmax_piece = softmax_piece,
    .scale = scale,
    .keep_where = keep_where,
    .activate = activate,
    .update_state = update_state,
    .fourier_lanes = DOUBLE_LANES,
    .read_strand = read_strand,
    .write_strand = write_strand,
    .fourier_pass = fourier_pass,
    .modulate = modulate,
    .untangle = untangle,
    .follow_chain = follow_chain,
    .follow_half_chain = follow_half_chain,
    .element_step = element_step,
    .copy_rows = copy_rows,
    .spread_rows = spread_rows,
    .transpose = transpose,
    .transpose_items = transpose_items,
};
#endif
