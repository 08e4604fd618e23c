#include "farmer/core/copy.h"

/* Gives a buffer that was copied as a struct bytes of its own. */
static bool unshare(struct buffer *buffer)
{
    struct buffer shared = *buffer;

    *buffer = (struct buffer){.failed = shared.failed};
    buffer_append(buffer, shared.data, shared.size);
    return buffer->failed == shared.failed;
}

static bool copy_recorder(struct recorder *to, const struct recorder *from)
{
    *to = *from;
    bool whole = unshare(&to->start);
    whole &= unshare(&to->effects);
    whole &= unshare(&to->checkpoint);
    whole &= unshare(&to->log);
    return whole;
}

/* The parent's last transition may lie in its own part of the arena, so it is packed again. */
static bool copy_episode(struct episode *to, const struct episode *from)
{
    struct buffer last = {0};

    if (!episode_has_begun(from))
        return true;
    transition_pack(&last, &from->transition);
    bool copied = !last.failed && episode_take_reset(to, buffer_span(&last), from->began_at);
    to->transitions = from->transitions;
    to->length = from->length;
    buffer_free(&last);
    return copied;
}

bool env_copy(struct env *clone, const struct env *parent)
{
    clone->instance = parent->instance;
    clone->fate = parent->fate;
    clone->is_used = parent->is_used;
    return copy_recorder(&clone->recorder, &parent->recorder) &&
           copy_episode(&clone->episode, &parent->episode);
}
