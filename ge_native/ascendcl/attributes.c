/* The attributes of a single op, kept as the bytes that Python decodes. */
#include "core.h"

aclopAttr *aclopCreateAttr(void) {
    return calloc(1, sizeof(aclopAttr));
}

static void free_attribute(geAclAttr *attribute) {
    if (attribute) {
        free(attribute->name);
        free(attribute->data);
        free(attribute);
    }
}

void aclopDestroyAttr(const aclopAttr *attr) {
    for (geAclAttr *next, *attribute = attr ? attr->first : NULL; attribute; attribute = next) {
        next = attribute->next;
        free_attribute(attribute);
    }
    free((void *)attr);
}

/* Adds an attribute or replaces its namesake, and gives its `size` bytes to fill. */
static aclError add(aclopAttr *attr, const char *name, geAclAttrKind kind, bool is_list,
                    size_t size, char **data) {
    REQUIRE(attr);
    REQUIRE(name);
    geAclAttr *added = malloc(sizeof *added);
    if (added) {
        *added = (geAclAttr){strdup(name), kind, is_list, malloc(size + 1), size, NULL};
    }
    if (!added || !added->name || !added->data) {
        free_attribute(added);
        return out_of_memory();
    }
    geAclAttr **link = &attr->first;
    while (*link && strcmp((*link)->name, name)) {
        link = &(*link)->next;
    }
    added->next = *link ? (*link)->next : NULL;
    free_attribute(*link);
    *link = added;
    *data = added->data;
    return ACL_SUCCESS;
}

static aclError set(aclopAttr *attr, const char *name, geAclAttrKind kind, bool is_list,
                    const void *values, size_t size) {
    char *data = NULL;
    TRY(add(attr, name, kind, is_list, size, &data));
    if (size) {
        memcpy(data, values, size);
    }
    return ACL_SUCCESS;
}

static aclError check_list(int count, const void *values) {
    if (count < 0) {
        return fail(ACL_ERROR_INVALID_PARAM, "a list cannot have %d values", count);
    }
    if (count) {
        REQUIRE(values);
    }
    return ACL_SUCCESS;
}

aclError aclopSetAttrBool(aclopAttr *attr, const char *name, uint8_t value) {
    ENTER();
    return set(attr, name, GE_ACL_BOOLS, false, &value, sizeof value);
}

aclError aclopSetAttrInt(aclopAttr *attr, const char *name, int64_t value) {
    ENTER();
    return set(attr, name, GE_ACL_INTS, false, &value, sizeof value);
}

aclError aclopSetAttrFloat(aclopAttr *attr, const char *name, float value) {
    ENTER();
    return set(attr, name, GE_ACL_FLOATS, false, &value, sizeof value);
}

aclError aclopSetAttrString(aclopAttr *attr, const char *name, const char *value) {
    ENTER();
    REQUIRE(value);
    return set(attr, name, GE_ACL_STRINGS, false, value, strlen(value) + 1);
}

aclError aclopSetAttrDataType(aclopAttr *attr, const char *name, aclDataType value) {
    ENTER();
    return set(attr, name, GE_ACL_INTS, false, &(int64_t){value}, sizeof(int64_t));
}

aclError aclopSetAttrListBool(aclopAttr *attr, const char *name, int count, const uint8_t *values) {
    ENTER();
    TRY(check_list(count, values));
    return set(attr, name, GE_ACL_BOOLS, true, values, count * sizeof *values);
}

aclError aclopSetAttrListInt(aclopAttr *attr, const char *name, int count, const int64_t *values) {
    ENTER();
    TRY(check_list(count, values));
    return set(attr, name, GE_ACL_INTS, true, values, count * sizeof *values);
}

aclError aclopSetAttrListFloat(aclopAttr *attr, const char *name, int count, const float *values) {
    ENTER();
    TRY(check_list(count, values));
    return set(attr, name, GE_ACL_FLOATS, true, values, count * sizeof *values);
}

aclError aclopSetAttrListString(aclopAttr *attr, const char *name, int count, const char **values) {
    ENTER();
    TRY(check_list(count, values));
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        REQUIRE(values[i]);
        size += strlen(values[i]) + 1;
    }
    char *data = NULL;
    TRY(add(attr, name, GE_ACL_STRINGS, true, size, &data));
    for (int i = 0; i < count; i++) {
        data = stpcpy(data, values[i]) + 1;
    }
    return ACL_SUCCESS;
}

aclError aclopSetAttrListListInt(aclopAttr *attr, const char *name, int count, const int *lengths,
                                 const int64_t *const rows[]) {
    ENTER();
    TRY(check_list(count, lengths));
    TRY(check_list(count, rows));
    size_t words = count;
    for (int i = 0; i < count; i++) {
        TRY(check_list(lengths[i], rows[i]));
        words += lengths[i];
    }
    char *data = NULL;
    TRY(add(attr, name, GE_ACL_ROWS, true, words * sizeof(int64_t), &data));
    int64_t *word = (int64_t *)data;
    for (int i = 0; i < count; i++) {
        *word++ = lengths[i];
        for (int column = 0; column < lengths[i]; column++) {
            *word++ = rows[i][column];
        }
    }
    return ACL_SUCCESS;
}
