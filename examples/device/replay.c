/* Replays an export's test vectors against the model as C code, and exits with 1 if an output is wrong.
 *
 * embed_vectors.py writes vectors.h, which has the shapes, the vectors, the tolerance and run_model().
 * This needs no heap and no files, so it runs on the device itself. See docs/microcontrollers.md.
 */

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef enum { FLOAT32, FLOAT64, WHOLE } Kind;

typedef struct {
    const char *name;
    Kind kind;
    size_t count;          /* numbers in one call */
    size_t item_size;      /* bytes in one number */
    void *buffer;          /* what the model reads or writes */
    const void *vectors;   /* [STEPS][EPISODES][count], or NULL, as for state */
    const void *new_state; /* for a state input: the buffer of the output that renews it */
} Port;

#include "vectors.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

static double largest_error;

static const void *recorded(const Port *port, int step, int episode)
{
    size_t call = (size_t)step * EPISODES + (size_t)episode;
    return (const char *)port->vectors + call * port->count * port->item_size;
}

static void feed(const Port *input, int step, int episode)
{
    size_t bytes = input->count * input->item_size;
    if (input->vectors)
        memcpy(input->buffer, recorded(input, step, episode), bytes);
    else if (step == 0)
        memset(input->buffer, 0, bytes);
    else
        memcpy(input->buffer, input->new_state, bytes);
}

static double float_at(const Port *port, const void *numbers, size_t i)
{
    return port->kind == FLOAT32 ? ((const float *)numbers)[i] : ((const double *)numbers)[i];
}

/* Integers and bools must be equal, and floats within the manifest's tolerance. */
static bool is_right(const Port *output, const void *expected, size_t i)
{
    if (output->kind == WHOLE) {
        size_t at = i * output->item_size;
        return memcmp((const char *)output->buffer + at, (const char *)expected + at, output->item_size) == 0;
    }
    double got = float_at(output, output->buffer, i), wanted = float_at(output, expected, i);
    if (!isfinite(got) || !isfinite(wanted))
        return got == wanted || (isnan(got) && isnan(wanted));
    double error = fabs(got - wanted);
    largest_error = fmax(largest_error, error);
    return error <= ERROR_SCALE * (ATOL + RTOL * fabs(wanted));
}

static long count_wrong(const Port *output, int step, int episode)
{
    long wrong = 0;
    for (size_t i = 0; output->vectors && i < output->count; i++) {
        if (!is_right(output, recorded(output, step, episode), i) && wrong++ == 0)
            printf("%s[%lu] is wrong in episode %d, step %d\n", output->name, (unsigned long)i, episode, step);
    }
    return wrong;
}

int main(void)
{
    long wrong = 0;
    for (int episode = 0; episode < EPISODES; episode++) {
        for (int step = 0; step < STEPS; step++) {
            for (size_t i = 0; i < LENGTH(INPUTS); i++)
                feed(&INPUTS[i], step, episode);
            run_model();
            for (size_t i = 0; i < LENGTH(OUTPUTS); i++)
                wrong += count_wrong(&OUTPUTS[i], step, episode);
        }
    }
    printf("%s: %d calls, %ld wrong numbers, largest error %.1e\n", wrong ? "FAILED" : "passed",
           EPISODES * STEPS, wrong, largest_error);
    return wrong ? 1 : 0;
}
