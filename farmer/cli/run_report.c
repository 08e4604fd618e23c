#include "farmer/cli/run_report.h"

#include <inttypes.h>
#include <math.h>

#include "common/config/json_document.h"
#include "farmer/cli/terminal.h"

/* Statistics of the episodes that no fault cut short. */
struct statistics {
    size_t count;
    double mean, deviation, least, most, mean_length;
};

void run_report_add_env(struct run_report *report, const char *farm)
{
    size_t i = 0;
    while (i < report->share_count && strcmp(report->shares[i].farm, farm) != 0)
        i++;
    if (i == report->share_count) {
        size_t size = strlen(farm) + 1;
        report->shares[report->share_count++].farm = memcpy(must_allocate(size, 1), farm, size);
    }
    report->shares[i].envs++;
}

static struct statistics statistics_of(const struct run_report *report)
{
    struct statistics statistics = {.least = INFINITY, .most = -INFINITY};
    double squares = 0;
    for (size_t i = 0; i < report->episode_count; i++) {
        const struct episode *episode = &report->episodes[i];
        if (episode->faulted)
            continue;
        double count = (double)++statistics.count;
        double surprise = episode->total - statistics.mean;
        statistics.mean += surprise / count;
        squares += surprise * (episode->total - statistics.mean);
        statistics.deviation = sqrt(squares / count);
        statistics.least = fmin(statistics.least, episode->total);
        statistics.most = fmax(statistics.most, episode->total);
        statistics.mean_length += ((double)episode->length - statistics.mean_length) / count;
    }
    return statistics;
}

static double steps_per_second(const struct run_report *report)
{
    return report->seconds > 0 ? (double)report->steps / report->seconds : 0;
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

void run_report_print_start(const struct run_report *report)
{
    struct buffer line = {0};
    buffer_printf(&line, "%s, seed %" PRIu64, report->env, report->seed);
    for (size_t i = 0; i < report->share_count; i++)
        buffer_printf(&line, "%s %zu env%s on %s", i ? "," : ":", report->shares[i].envs,
                      plural(report->shares[i].envs), report->shares[i].farm);
    terminal_print(stdout, "", buffer_text(&line));
    buffer_free(&line);
    (void)fflush(stdout);
}

void run_report_print_last_episode(const struct run_report *report)
{
    const struct episode *episode = &report->episodes[report->episode_count - 1];
    printf("episode %3zu  env %3zu  return %10.2f  length %6" PRIu64 "%s\n", report->episode_count,
           episode->env, episode->total, episode->length,
           episode->faulted ? "  cut short by a fault" : "");
    (void)fflush(stdout);
}

void run_report_print_summary(const struct run_report *report)
{
    struct statistics statistics = statistics_of(report);
    size_t faulted = report->episode_count - statistics.count;
    if (report->interrupted)
        printf("interrupted\n");
    if (statistics.count)
        printf("%zu episode%s: mean return %.2f (sd %.2f, min %.2f, max %.2f), mean length %.1f\n",
               statistics.count, plural(statistics.count), statistics.mean, statistics.deviation,
               statistics.least, statistics.most, statistics.mean_length);
    if (faulted)
        printf("%zu episode%s cut short by a fault, and left out\n", faulted, plural(faulted));
    printf("%" PRIu64 " step%s in %.3f s: %.0f steps/s\n", report->steps, plural(report->steps),
           report->seconds, steps_per_second(report));
}

void run_report_print_json(const struct run_report *report)
{
    struct statistics statistics = statistics_of(report);
    json_t *farms = json_array();
    json_t *episodes = json_array();
    for (size_t i = 0; i < report->share_count; i++)
        json_array_append_new(farms, json_pack("{so sI}", "farm",
                                               document_text(span_of_text(report->shares[i].farm)),
                                               "envs", (json_int_t)report->shares[i].envs));
    for (size_t i = 0; i < report->episode_count; i++) {
        const struct episode *episode = &report->episodes[i];
        json_array_append_new(episodes,
                              json_pack("{sI so sI sb}", "env", (json_int_t)episode->env, "return",
                                        document_real(episode->total), "length",
                                        (json_int_t)episode->length, "fault", episode->faulted));
    }

    json_t *root = json_object();
    json_object_set_new(root, "ok", json_boolean(!report->interrupted));
    json_object_set_new(root, "env", document_text(span_of_text(report->env)));
    json_object_set_new(root, "seed", json_integer((json_int_t)report->seed));
    json_object_set_new(root, "farms", farms);
    json_object_set_new(root, "episodes", episodes);
    json_object_set_new(root, "mean_return",
                        document_real(statistics.count ? statistics.mean : NAN));
    json_object_set_new(root, "steps", json_integer((json_int_t)report->steps));
    json_object_set_new(root, "seconds", document_real(report->seconds));
    json_object_set_new(root, "steps_per_second", document_real(steps_per_second(report)));
    json_object_set_new(root, "interrupted", json_boolean(report->interrupted));
    json_dumpf(root, stdout, 0);
    putchar('\n');
    json_decref(root);
}

void run_report_free(struct run_report *report)
{
    for (size_t i = 0; i < report->share_count; i++)
        free(report->shares[i].farm);
    free(report->shares);
    free(report->episodes);
}
