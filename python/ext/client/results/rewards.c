/* Rewards, which are one number for each env or, with several objectives, an array.
 *
 * An autoreset or a fault has a plain 0 on the wire, and becomes zeros of the shape of the others.
 * The shape is taken from what the env gives, since a wrapper may sum up an env's objectives and
 * leave its reward_space as it was. */
#include "python/ext/client/client.h"

#include "common/msgpack/typed_value.h"

static bool is_from_a_step(const struct transition *transition)
{
    return !transition->fault.size &&
           (!transition->start.size || transition->final_observation.size);
}

/* Zeros of the env's reward_space, as a packed array. Empty if it has none. */
static struct span declared_zero(const struct batch_object *self)
{
    return wire_get(batch_description(self->batch, 0), "zero_reward");
}

/* Zeros with the shape of `packed`, and with the declared dtype if there is one. */
static PyObject *zero_like(const struct batch_object *self, struct span packed)
{
    struct typed_array like, declared;

    if (!value_read_array(packed, &like))
        return PyErr_Format(PyExc_ValueError, "an env's reward is malformed");
    if (value_read_array(declared_zero(self), &declared))
        like.dtype = declared.dtype;
    PyObject *zero = codec_new_array(like.dtype, like.rank, like.dims, NULL);
    if (zero)
        PyArray_FILLWBYTE((PyArrayObject *)zero, 0);
    return zero;
}

/* A new reference to the reward of a step that gave nothing, or to None if rewards are numbers. */
static PyObject *zero_reward(const struct batch_object *self, struct rows rows)
{
    struct reward_form *form = self->reward_form;

    for (size_t row = 0; row < rows.count && !form->zero; row++) {
        const struct transition *transition = batch_transition(self->batch, rows.envs[row]);
        if (transition->reward_array.size) {
            form->zero = zero_like(self, transition->reward_array);
            return Py_XNewRef(form->zero);
        }
        form->has_numbers = form->has_numbers || is_from_a_step(transition);
    }
    if (form->zero)
        return Py_NewRef(form->zero);
    if (form->has_numbers || !declared_zero(self).size)
        return Py_NewRef(Py_None);
    return zero_like(self, declared_zero(self));
}

int rewards_learn_shape(const struct batch_object *self, struct rows rows)
{
    struct reward_form *form = self->reward_form;

    for (size_t row = 0; row < rows.count && !form->zero; row++) {
        struct span reward = batch_transition(self->batch, rows.envs[row])->reward_array;
        if (reward.size && !(form->zero = zero_like(self, reward)))
            return -1;
    }
    return 0;
}

static PyObject *reward_of(const struct transition *transition)
{
    return transition->reward_array.size ? codec_unpack(transition->reward_array, false)
                                         : PyFloat_FromDouble(transition->reward);
}

static int refuse_shape(size_t env, PyObject *reward, PyObject *zero)
{
    PyObject *shape = PyObject_GetAttrString(zero, "shape");

    if (shape)
        PyErr_Format(PyExc_ValueError, "env %zu gave the reward %R, but rewards have the shape %R",
                     env, reward, shape);
    Py_XDECREF(shape);
    return -1;
}

static int store_row(const struct batch_object *self, struct rows rows, size_t row, PyObject *zero,
                     PyObject *stacked)
{
    const struct transition *transition = batch_transition(self->batch, rows.envs[row]);
    bool is_zero = !transition->reward_array.size && transition->reward == 0;
    PyObject *reward = is_zero ? Py_NewRef(zero) : reward_of(transition);

    if (!reward)
        return -1;
    bool fits =
        PyArray_Check(reward) && PyArray_SAMESHAPE((PyArrayObject *)reward, (PyArrayObject *)zero);
    int status = fits ? PySequence_SetItem(stacked, (Py_ssize_t)row, reward)
                      : refuse_shape(rows.envs[row], reward, zero);
    Py_DECREF(reward);
    return status;
}

static PyObject *stack_arrays(const struct batch_object *self, struct rows rows, PyObject *zero)
{
    PyArrayObject *like = (PyArrayObject *)zero;
    npy_intp dims[VALUE_MAX_RANK + 1] = {(npy_intp)rows.count};

    memcpy(dims + 1, PyArray_DIMS(like), (size_t)PyArray_NDIM(like) * sizeof *dims);
    PyObject *stacked = PyArray_SimpleNew(PyArray_NDIM(like) + 1, dims, PyArray_TYPE(like));
    for (size_t row = 0; stacked && row < rows.count; row++) {
        if (store_row(self, rows, row, zero, stacked) < 0)
            Py_CLEAR(stacked);
    }
    return stacked;
}

/* Gymnasium's rewards are float64. SubprocVecEnv's keep their type if all envs agree on it, and
 * SB3 computes in that type. A fault's reward is a float64, so a NaN can take its place. */
static enum farmer_dtype dtype_of_numbers(const struct batch_object *self, struct rows rows)
{
    static const enum farmer_dtype dtypes[] = {[REWARD_FLOAT64] = FARMER_FLOAT64,
                                               [REWARD_FLOAT32] = FARMER_FLOAT32,
                                               [REWARD_INTEGER] = FARMER_INT64};
    if (self->front != FRONT_SB3)
        return FARMER_FLOAT64;
    enum reward_type first = batch_transition(self->batch, rows.envs[0])->reward_type;
    for (size_t row = 1; row < rows.count; row++) {
        if (batch_transition(self->batch, rows.envs[row])->reward_type != first)
            return FARMER_FLOAT64;
    }
    return dtypes[first];
}

static PyObject *stack_numbers(const struct batch_object *self, struct rows rows)
{
    enum farmer_dtype dtype = dtype_of_numbers(self, rows);
    PyObject *stacked = codec_new_array(dtype, 1, &rows.count, NULL);
    void *data = stacked ? PyArray_DATA((PyArrayObject *)stacked) : NULL;

    for (size_t row = 0; data && row < rows.count; row++) {
        double reward = batch_transition(self->batch, rows.envs[row])->reward;
        if (dtype == FARMER_FLOAT64)
            ((double *)data)[row] = reward;
        else if (dtype == FARMER_FLOAT32)
            ((float *)data)[row] = (float)reward;
        else
            ((int64_t *)data)[row] = (int64_t)reward;
    }
    return stacked;
}

PyObject *rewards_stack(const struct batch_object *self, struct rows rows)
{
    PyObject *zero = zero_reward(self, rows);

    if (!zero)
        return NULL;
    PyObject *stacked =
        zero == Py_None ? stack_numbers(self, rows) : stack_arrays(self, rows, zero);
    Py_DECREF(zero);
    return stacked;
}

PyObject *rewards_single(const struct batch_object *self)
{
    const struct transition *transition = batch_transition(self->batch, 0);
    PyObject *zero = zero_reward(self, all_rows(self));

    if (!zero)
        return NULL;
    PyObject *reward = zero == Py_None || is_from_a_step(transition)
                           ? reward_of(transition)
                           : PyArray_NewCopy((PyArrayObject *)zero, NPY_CORDER);
    Py_DECREF(zero);
    return reward;
}
