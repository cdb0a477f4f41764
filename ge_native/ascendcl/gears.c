/* The gear input. As on a card, what it holds is all that decides a run's gear. */
#include <stdio.h>

#include "models.h"

static const char *const gear_flags[] = {
    [GE_ACL_BATCH] = "--dynamic_batch_size",
    [GE_ACL_IMAGE_SIZE] = "--dynamic_image_size",
    [GE_ACL_DIMS] = "--dynamic_dims",
};

typedef union {
    int64_t wide[ACL_MAX_DIM_CNT];
    int32_t narrow[ACL_MAX_DIM_CNT];
} Values;

/* The bytes of each value in a gear input: 8 if they fit, else 4. */
static aclError measure(const geAclInterface *interface, const aclDataBuffer *buffer,
                        size_t *width) {
    size_t count = interface->value_count;
    *width = buffer->size >= count * sizeof(int64_t) ? sizeof(int64_t) : sizeof(int32_t);
    if (!buffer->data) {
        return fail(ACL_ERROR_GE_DYNAMIC_INPUT_ADDR_INVALID, "the gear input's address is null");
    }
    if (buffer->size < count * *width) {
        return as_mistake(fail(ACL_ERROR_GE_DYNAMIC_INPUT_LENGTH_INVALID,
                               "the gear input's buffer is too small: %zu bytes for %zu values",
                               buffer->size, count));
    }
    return ACL_SUCCESS;
}

static size_t find_row(const int64_t *rows, size_t count, const int64_t *row, size_t width) {
    size_t index = 0;
    while (index < count && memcmp(rows + index * width, row, width * sizeof *row)) {
        index++;
    }
    return index;
}

aclError read_gear(const geAclInterface *interface, aclDataBuffer *buffer, size_t *gear) {
    Values held = {0};
    int64_t values[ACL_MAX_DIM_CNT];
    size_t width, count = interface->value_count;
    TRY(measure(interface, buffer, &width));
    rtMemcpyKind_t kind = direction_of(&held, buffer->data, ACL_MEMCPY_DEVICE_TO_HOST);
    TRY(checked(driver->rtMemcpy(&held, sizeof held, buffer->data, count * width, kind)));
    for (size_t i = 0; i < count; i++) {
        values[i] = width == sizeof(int64_t) ? held.wide[i] : held.narrow[i];
    }
    size_t found = find_row(interface->values, interface->gear_count, values, count);
    *gear = found < interface->gear_count ? found : interface->largest_gear;
    return ACL_SUCCESS;
}

static aclError write_gear(const geAclInterface *interface, aclDataBuffer *buffer, size_t gear) {
    Values held = {0};
    size_t width, count = interface->value_count;
    TRY(measure(interface, buffer, &width));
    for (size_t i = 0; i < count; i++) {
        if (width == sizeof(int64_t)) {
            held.wide[i] = interface->values[gear * count + i];
        } else {
            held.narrow[i] = (int32_t)interface->values[gear * count + i];
        }
    }
    rtMemcpyKind_t kind = direction_of(buffer->data, &held, ACL_MEMCPY_HOST_TO_DEVICE);
    return checked(driver->rtMemcpy(buffer->data, buffer->size, &held, count * width, kind));
}

/* As atc's flags write them: commas within a row, and semicolons between rows. */
static const char *list_rows(char *text, size_t size, const int64_t *rows, size_t count,
                             size_t width) {
    size_t length = 0;
    text[0] = '\0';
    for (size_t i = 0; i < count * width && length < size; i++) {
        const char *separator = i == 0 ? "" : i % width ? "," : "; ";
        length += snprintf(text + length, size - length, "%s%" PRId64, separator, rows[i]);
    }
    return text;
}

static aclError set_gear(uint32_t modelId, aclmdlDataset *inputs, size_t index, geAclGearKind kind,
                         const int64_t *wanted, size_t count) {
    REQUIRE(inputs);
    TAKE_MODEL(model, modelId);
    const geAclInterface *interface = &model->record->interface;
    if (interface->gear_kind != kind) {
        return fail(ACL_ERROR_MODEL_NOT_DYNAMIC, "the model was not converted with %s",
                    gear_flags[kind]);
    }
    if (index != interface->input_count - 1 || index >= inputs->count) {
        return fail(ACL_ERROR_INVALID_PARAM,
                    "the gear input, " ACL_DYNAMIC_TENSOR_NAME ", is input %zu, but the index is "
                    "%zu in a dataset of %zu buffers", interface->input_count - 1, index,
                    inputs->count);
    }
    const int64_t *rows = kind == GE_ACL_DIMS ? interface->all_dims : interface->values;
    size_t width = kind == GE_ACL_DIMS ? interface->dim_count : interface->value_count;
    size_t gears = interface->gear_count;
    size_t gear = count == width ? find_row(rows, gears, wanted, width) : gears;
    if (gear == gears) {
        char given[512], known[2048];
        return fail(ACL_ERROR_GE_DYNAMIC_BATCH_SIZE_INVALID, "%s is none of the model's gears: %s",
                    list_rows(given, sizeof given, wanted, 1, count),
                    list_rows(known, sizeof known, rows, gears, width));
    }
    TRY(write_gear(interface, inputs->items[index].buffer, gear));
    __atomic_store_n(&model->gear, gear, __ATOMIC_RELAXED);
    return ACL_SUCCESS;
}

aclError aclmdlSetDynamicBatchSize(uint32_t modelId, aclmdlDataset *inputs, size_t index,
                                   uint64_t batch) {
    CONNECT_TO_PYTHON();
    return set_gear(modelId, inputs, index, GE_ACL_BATCH, (int64_t[]){batch}, 1);
}

aclError aclmdlSetDynamicHWSize(uint32_t modelId, aclmdlDataset *inputs, size_t index,
                                uint64_t height, uint64_t width) {
    CONNECT_TO_PYTHON();
    return set_gear(modelId, inputs, index, GE_ACL_IMAGE_SIZE, (int64_t[]){height, width}, 2);
}

aclError aclmdlSetInputDynamicDims(uint32_t modelId, aclmdlDataset *inputs, size_t index,
                                   const aclmdlIODims *dims) {
    CONNECT_TO_PYTHON();
    REQUIRE(dims);
    if (dims->dimCount > ACL_MAX_DIM_CNT) {
        return fail(ACL_ERROR_INVALID_PARAM, "dimCount cannot be %zu", dims->dimCount);
    }
    return set_gear(modelId, inputs, index, GE_ACL_DIMS, dims->dims, dims->dimCount);
}
