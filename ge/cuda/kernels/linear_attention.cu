// A thread takes one column of a head's state through all the tokens. The state lives in the
// result, where neighbouring threads touch neighbouring elements.
struct Args {
    const T *q, *k, *v, *state, *decay, *rate;
    T *y;
    i64 batch, steps, heads, group, depth, width, decays;
};

KERNEL(THREADS) {
    await_inputs();
    i64 head = thread_number<i64>();
    const i64 column = take_digit(head, a.width);
    if (head >= a.batch * a.heads) return;
    const i64 first = head * a.depth * a.width + column;
    T *state = a.y + first, *answers = a.y + a.batch * a.heads * a.depth * a.width + column;
    for (i64 i = 0; i < a.depth; i++) state[i * a.width] = a.state[first + i * a.width];

    for (i64 time = 0; time < a.steps; time++) {
        const i64 token = (head / a.heads * a.steps + time) * a.heads + head % a.heads;
        const T *key = a.k + token * a.depth;
        const auto decayed = [&](i64 i) {
            const T x = state[i * a.width];
            return a.decay ? x * a.decay[token * a.decays + (a.decays > 1 ? i : 0)] : x;
        };
        T update = a.v[token * a.width + column];
        if (a.rate) {
            T known = 0;
            for (i64 i = 0; i < a.depth; i++) known += key[i] * decayed(i);
            update = a.rate[token] * (update - known);
        }
        for (i64 i = 0; i < a.depth; i++) state[i * a.width] = decayed(i) + key[i] * update;
        for (i64 query = token * a.group; query < (token + 1) * a.group; query++) {
            T sum = 0;
            for (i64 i = 0; i < a.depth; i++) sum += a.q[query * a.depth + i] * state[i * a.width];
            answers[query * a.width] = sum;
        }
    }
}
