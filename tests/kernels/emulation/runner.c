/* Runs the launches that arrive on standard input, with the instruction set that argv[1] names.
 *
 * A request is 64-bit words: the kernel's index, cores, the counts of operands and of params, the
 * params, then for each operand its dtype, rank, dims, size in bytes and place, and its bytes.
 * The reply is a status, a size, and the output's bytes or the cause of a failure. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "registry.h"

enum { MAX_OPERANDS = 300, MAX_WORDS = 4096, ERROR_SIZE = 512 };
enum { AT_END = -2, AT_START = -1 }; /* any other place is the operand whose memory is shared */
enum { DONE, REFUSED, FAILED };

typedef struct {
    char *pages, *data;
    size_t mapped, size;
} Guarded;

static void receive(void *data, size_t size) {
    if (fread(data, 1, size, stdin) != size) exit(0);
}

static int64_t receive_word(void) {
    int64_t word;
    receive(&word, sizeof word);
    return word;
}

static void reply(int64_t status, const void *data, int64_t size) {
    fwrite((int64_t[]){status, size}, sizeof(int64_t), 2, stdout);
    fwrite(data, 1, size, stdout);
    fflush(stdout);
}

/* Memory that ends, or starts, right at a page whose access kills the process. */
static Guarded guard(size_t size, int64_t place) {
    size_t page = getpagesize(), inside = (size + page - 1) / page * page;
    char *pages = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) abort();
    if (inside && mprotect(pages + page, inside, PROT_READ | PROT_WRITE)) abort();
    return (Guarded){pages, pages + page + (place == AT_END ? inside - size : 0), inside + 2 * page,
                     size};
}

static void launch(const geKernelDef *kernel, geTiling *t, const Guarded *memory, void *scratch) {
    if (kernel->tile(t)) {
        reply(REFUSED, t->error, strlen(t->error));
        return;
    }
    uint64_t args[MAX_OPERANDS + 1];
    uint32_t count = t->input_count + 1;
    for (uint32_t i = 0; i < count; i++) args[i] = (uintptr_t)memory[i].data;
    args[count] = (uintptr_t)t->flowtable;
    geLaunchContext ctx = {
        .size = sizeof ctx,
        .block_dim = t->block_dim,
        .args = args,
        .args_size = (count + 1) * sizeof *args,
        .scratch = scratch,
        .scratch_size = GE_SCRATCH_SIZE,
        .error = t->error,
        .error_size = ERROR_SIZE,
    };
    for (; ctx.block_idx < ctx.block_dim; ctx.block_idx++) {
        if (kernel->run(&ctx)) {
            reply(FAILED, ctx.error, strlen(ctx.error));
            return;
        }
    }
    reply(DONE, memory[count - 1].data, memory[count - 1].size);
}

static void serve(void *scratch) {
    static int64_t words[MAX_WORDS], flowtable[GE_MAX_FLOWTABLE_SIZE / sizeof(int64_t)];
    geOperand operands[MAX_OPERANDS];
    Guarded memory[MAX_OPERANDS];
    uint64_t extents[MAX_OPERANDS];
    char error[ERROR_SIZE];
    int64_t kernel = receive_word(), cores = receive_word();
    int64_t count = receive_word(), param_count = receive_word(), *dims = words + param_count;
    receive(words, param_count * sizeof *words);
    for (int64_t i = 0; i < count; i++) {
        int64_t dtype = receive_word(), rank = receive_word();
        operands[i] = (geOperand){dtype, rank, dims};
        receive(dims, rank * sizeof *dims);
        dims += rank;
        int64_t size = receive_word(), place = receive_word();
        memory[i] = place < 0 ? guard(size, place) : (Guarded){NULL, memory[place].data, 0, size};
        receive(memory[i].data, size);
    }
    geTiling tiling = {
        .size = sizeof tiling,
        .cores = cores,
        .input_count = count - 1,
        .output_count = 1,
        .param_count = param_count,
        .operands = operands,
        .params = words,
        .flowtable = flowtable,
        .flowtable_capacity = sizeof flowtable,
        .extents = extents,
        .error = error,
        .error_size = ERROR_SIZE,
    };
    launch(&kernel_table[kernel], &tiling, memory, scratch);
    for (int64_t i = 0; i < count; i++)
        if (memory[i].pages) munmap(memory[i].pages, memory[i].mapped);
}

int main(int argc, char **argv) {
    uint32_t index = 0;
    while (available_isa(index) && strcmp(available_isa(index), argv[argc - 1])) index++;
    if (!available_isa(index)) return 1;
    activate_isa(index);
    void *scratch = guard(GE_SCRATCH_SIZE, AT_END).data;
    for (;;) serve(scratch);
}
