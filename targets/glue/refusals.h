/* Steps that end a training call, before it has changed anything, if a kernel has found a fault. */
#define NK_REFUSAL(reason, status)                                   \
    static int HALIDE(refuse_##reason##_argv)(void **values) {       \
        const nk_buffer *found = values[2];                          \
        return *(const int32_t *)found->host ? status : NK_OK;       \
    }

NK_REFUSAL(bad_label, NK_BAD_LABEL)
NK_REFUSAL(not_finite, NK_NOT_FINITE)
NK_REFUSAL(bad_setting, NK_BAD_SETTING)
NK_REFUSAL(sum_pending, NK_SUM_PENDING)
NK_REFUSAL(no_sum, NK_NO_SUM)
