#include "farmer/loop/notice.h"

void notice_init(struct notice *notice)
{
    pthread_mutex_init(&notice->lock, NULL);
    list_init(&notice->subscriptions);
}

void notice_free(struct notice *notice)
{
    INVARIANT(list_is_empty(&notice->subscriptions));
    pthread_mutex_destroy(&notice->lock);
}

void notice_post(struct notice *notice)
{
    pthread_mutex_lock(&notice->lock);
    list_each (node, &notice->subscriptions)
        task_post(list_item(node, struct subscription, link)->task);
    pthread_mutex_unlock(&notice->lock);
}

void notice_subscribe(struct notice *notice, struct subscription *subscription, struct task *task)
{
    INVARIANT(!subscription->notice);
    subscription->notice = notice;
    subscription->task = task;
    pthread_mutex_lock(&notice->lock);
    list_append(&notice->subscriptions, &subscription->link);
    pthread_mutex_unlock(&notice->lock);
}

void notice_unsubscribe(struct subscription *subscription)
{
    struct notice *notice = subscription->notice;

    if (!notice)
        return;
    pthread_mutex_lock(&notice->lock);
    list_remove(&subscription->link);
    pthread_mutex_unlock(&notice->lock);
    subscription->notice = NULL;
}
