/* What goes on while a call is inside the library: signals, and lines for the log.
 *
 * The heartbeat thread logs, and must not wait for the GIL, or a busy trainer would lose its
 * leases. So lines are queued, and handed to Python by whichever thread next has the GIL in here.
 */
#include "python/ext/client/client.h"

#include <pthread.h>
#include <stdatomic.h>

#include "farmer/net/blocking.h"

#define MAX_QUEUED_LINES 1024

struct line {
    enum farmer_log_level level;
    char *text;
};

static struct {
    pthread_mutex_t lock;
    struct line lines[MAX_QUEUED_LINES];
    size_t first;
    atomic_size_t count;
    size_t dropped;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER};

static PyObject *logger;
static unsigned long main_thread;
static _Thread_local struct wait *current_wait;

static void queue_line(void *context, enum farmer_log_level level, const char *message)
{
    (void)context;
    pthread_mutex_lock(&queue.lock);
    char *text = queue.count < MAX_QUEUED_LINES ? strdup(message) : NULL;
    if (text)
        queue.lines[(queue.first + queue.count++) % MAX_QUEUED_LINES] = (struct line){level, text};
    else
        queue.dropped++;
    pthread_mutex_unlock(&queue.lock);
}

/* With the last line comes the number of those that found no room after it. */
static struct line take_line(size_t *dropped)
{
    struct line line = {0};
    pthread_mutex_lock(&queue.lock);
    if (queue.count) {
        line = queue.lines[queue.first];
        queue.first = (queue.first + 1) % MAX_QUEUED_LINES;
        if (--queue.count == 0) {
            *dropped = queue.dropped;
            queue.dropped = 0;
        }
    }
    pthread_mutex_unlock(&queue.lock);
    return line;
}

/* The lines are the parent's to log, and the lock may be held by a thread that is not here. */
static void forget_lines_in_child(void)
{
    pthread_mutex_init(&queue.lock, NULL);
    queue.count = 0;
    queue.dropped = 0;
}

/* Takes over `text`, which may be NULL. */
static int emit(enum farmer_log_level level, PyObject *text)
{
    int python_level = 10 * ((int)level + 1);
    PyObject *result = PyObject_CallMethod(logger, "log", "iN", python_level, text);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

int log_flush(void)
{
    while (queue.count) {
        size_t dropped = 0;
        struct line line = take_line(&dropped);
        if (!line.text)
            break;
        PyObject *text = PyUnicode_DecodeUTF8(line.text, (Py_ssize_t)strlen(line.text), "replace");
        free(line.text);
        if (emit(line.level, text) < 0)
            return -1;
        if (dropped && emit(FARMER_LOG_WARNING,
                            PyUnicode_FromFormat("%zu more lines were dropped", dropped)) < 0)
            return -1;
    }
    return 0;
}

static int check_still_wanted(const struct wait *wait)
{
    if (PyErr_CheckSignals() < 0 || log_flush() < 0)
        return -1;
    if (wait->closing && *wait->closing)
        raise_made_by("closed", "()");
    else if (wait->farmer && wait->farmer->closing)
        raise_made_by("farmer_closed", "()");
    else
        return 0;
    return -1;
}

bool waiting_should_interrupt(void *context)
{
    (void)context;
    struct wait *wait = current_wait;
    if (!wait || wait->abandoned)
        return wait != NULL;

    current_wait = NULL; /* A signal handler may call the library too. */
    PyEval_RestoreThread(wait->thread);
    wait->abandoned = check_still_wanted(wait) < 0;
    wait->thread = PyEval_SaveThread();
    current_wait = wait;
    return wait->abandoned;
}

void wait_begin(struct wait *wait, struct farmer_object *farmer, const bool *closing)
{
    if (farmer)
        farmer_object_enter(farmer);
    *wait = (struct wait){.farmer = farmer, .closing = closing};
    current_wait = wait;
    wait->thread = PyEval_SaveThread();
}

void wait_begin_collect(struct wait *wait, struct batch_object *batch)
{
    if (batch_is_ready(batch->batch)) {
        farmer_object_enter(batch->owner);
        *wait = (struct wait){.farmer = batch->owner};
    } else {
        wait_begin(wait, batch->owner, &batch->closing);
    }
}

int wait_end(struct wait *wait)
{
    current_wait = NULL;
    if (wait->thread)
        PyEval_RestoreThread(wait->thread);
    /* The hook also ends waits for other exceptions, and for a close by another thread. */
    if (wait->farmer && wait->farmer->farmer && wait->abandoned)
        wait->farmer->farmer->interrupted = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    if (wait->farmer)
        farmer_object_leave(wait->farmer);
    return wait->abandoned ? -1 : log_flush();
}

/* Python runs signal handlers on its main thread alone, so no other has to wake up for them. */
static bool is_main_thread(void)
{
    return PyThread_get_thread_ident() == main_thread;
}

void waiting_set_hooks(struct farmer *farmer, enum farmer_log_level least)
{
    farmer_set_logger(farmer, least, queue_line, NULL);
    farmer_set_interrupt(farmer, waiting_should_interrupt, NULL);
    farmer->thread_takes_signals = is_main_thread;
}

static int find_main_thread(void)
{
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;

    main_thread = ident ? PyLong_AsUnsignedLong(ident) : 0;
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return PyErr_Occurred() ? -1 : 0;
}

/* The thread that forks is the child's main thread. */
static void start_child(void)
{
    forget_lines_in_child();
    main_thread = PyThread_get_thread_ident();
}

int waiting_init(void)
{
    if (find_main_thread() < 0)
        return -1;
    if (pthread_atfork(NULL, NULL, start_child) != 0) {
        PyErr_NoMemory();
        return -1;
    }
    PyObject *logging = PyImport_ImportModule("logging");
    logger = logging ? PyObject_CallMethod(logging, "getLogger", "s", "envfarm") : NULL;
    Py_XDECREF(logging);
    return logger ? 0 : -1;
}
