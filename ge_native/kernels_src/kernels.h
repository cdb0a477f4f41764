/* Entry points of the built-in kernels. Each source file states its operands and params.
 *
 * Operands are dense and row-major, and float32 unless said. One marked `?` is absent when its
 * flag is 0. A tiling function writes a plan, which becomes the flowtable; plans hold no
 * pointers and run on any instruction set, though the active one may sway which is chosen. */
#ifndef GE_KERNELS_KERNELS_H
#define GE_KERNELS_KERNELS_H

#include "ge/kernel.h"

#pragma GCC visibility push(hidden)

typedef int32_t TileFunction(geTiling *t);
typedef int32_t RunFunction(const geLaunchContext *ctx);

TileFunction tile_matmul_packed;
RunFunction run_matmul_packed;
TileFunction tile_matmul;
RunFunction run_matmul;
TileFunction tile_conv2d;
RunFunction run_conv2d;
TileFunction tile_conv2d_winograd;
RunFunction run_conv2d_winograd;
TileFunction tile_depthwise_conv2d;
RunFunction run_depthwise_conv2d;
TileFunction tile_expanded_depthwise_conv2d;
RunFunction run_expanded_depthwise_conv2d;
TileFunction tile_pool2d;
RunFunction run_pool2d;
TileFunction tile_softmax;
RunFunction run_softmax;
TileFunction tile_layer_norm;
RunFunction run_layer_norm;
TileFunction tile_reduce;
RunFunction run_reduce;
TileFunction tile_attention;
RunFunction run_attention;
TileFunction tile_elementwise;
RunFunction run_elementwise;
TileFunction tile_copy;
RunFunction run_copy;
TileFunction tile_concat;
RunFunction run_concat;
TileFunction tile_pad;
RunFunction run_pad;
TileFunction tile_gather;
RunFunction run_gather;
TileFunction tile_gather_panels;
RunFunction run_gather_panels;
TileFunction tile_store_ints;
RunFunction run_store_ints;
TileFunction tile_top_k;
RunFunction run_top_k;
TileFunction tile_cumsum;
RunFunction run_cumsum;
TileFunction tile_gather_elements;
RunFunction run_gather_elements;
TileFunction tile_scatter_rows;
RunFunction run_scatter_rows;
TileFunction tile_recurrent;
RunFunction run_recurrent;
TileFunction tile_integer_recurrent;
RunFunction run_integer_recurrent;
TileFunction tile_linear_attention;
RunFunction run_linear_attention;
TileFunction tile_integer_matmul;
RunFunction run_integer_matmul;
TileFunction tile_integer_conv2d;
RunFunction run_integer_conv2d;
TileFunction tile_gather_sum;
RunFunction run_gather_sum;
TileFunction tile_bilinear_sample;
RunFunction run_bilinear_sample;
TileFunction tile_group_moments;
RunFunction run_group_moments;
TileFunction tile_roi_align;
RunFunction run_roi_align;
TileFunction tile_grouped_conv2d;
RunFunction run_grouped_conv2d;
TileFunction tile_block_matmul;
RunFunction run_block_matmul;
TileFunction tile_gather_words;
RunFunction run_gather_words;
TileFunction tile_dft;
RunFunction run_dft;
TileFunction tile_stft;
RunFunction run_stft;

#pragma GCC visibility pop

#endif
