/* Info objects. It is started with the arguments "one" and "two". */
#include "check.h"
#include <pthread.h>

static const char *value_of(MPI_Info info, const char *key) {
    static char value[MPI_MAX_INFO_VAL + 1];
    int found;
    CHECK_EQ(MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found), MPI_SUCCESS);
    return found ? value : "(none)";
}

static void keys_and_values(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY + 1] = "untouched";
    int number, found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "b", "first");
    MPI_Info_set(info, "a", "second");
    MPI_Info_set(info, "b", "third");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "b");
    CHECK(!strcmp(value_of(info, "b"), "(none)") && !strcmp(value_of(copy, "b"), "third"));

    number = 0;
    MPI_Info_get_string(copy, "a", &number, NULL, &found);
    CHECK(found && number == 7);
    MPI_Info_get_string(copy, "c", &number, text, &found);
    CHECK(!found && number == 7 && !strcmp(text, "untouched"));
    number = 4;
    MPI_Info_get_string(copy, "a", &number, text, &found);
    CHECK(found && number == 7 && !memcmp(text, "sec\0uched", 9));
    MPI_Info_get_nkeys(copy, &number);
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(number == 2 && !strcmp(text, "b"));
    MPI_Info_free(&copy);
    MPI_Info_free(&info);
    CHECK_EQ(info, MPI_INFO_NULL);
}

/* Latin-1, say. */
static void any_bytes(void) {
    MPI_Info info;
    char text[MPI_MAX_ERROR_STRING], *words[] = {"gr\xfcn", NULL};
    int len, code;
    MPI_Info_create_env(1, words, &info), CHECK(!strcmp(value_of(info, "command"), words[0]));
    MPI_Info_free(&info), MPI_Info_create(&info);
    MPI_Info_set(info, "\xe4", "\xff\x80"), MPI_Info_set(info, "\xf6", "other"), MPI_Info_get_nthkey(info, 0, text);
    CHECK(!strcmp(text, "\xe4") && !strcmp(value_of(info, text), "\xff\x80"));
    MPI_Info_free(&info);
    MPI_Add_error_class(&code), MPI_Add_error_string(code, words[0]), MPI_Error_string(code, text, &len);
    CHECK(len == 4 && !strcmp(text, words[0]));
}

static void *churn(void *name) {
    for (int i = 0; i < 2000; i++) {
        MPI_Info info;
        char value[2];
        int found;
        MPI_Info_create(&info);
        MPI_Info_set(info, "thread", name);
        MPI_Info_get(info, "thread", 1, value, &found);
        CHECK(found && !strcmp(value, name));
        MPI_Info_free(&info);
    }
    return NULL;
}

static void bad_arguments(void) {
    MPI_Info info, stale, env = MPI_INFO_ENV;
    char text[MPI_MAX_INFO_VAL + 2];
    memset(text, 'x', sizeof text);
    text[sizeof text - 1] = 0;
    MPI_Info_create(&info);
    CHECK_FAILS(MPI_Info_set(info, "", "v"), MPI_ERR_INFO_KEY);
    CHECK_FAILS(MPI_Info_set(info, text, "v"), MPI_ERR_INFO_KEY);
    CHECK_FAILS(MPI_Info_set(info, "k", text), MPI_ERR_INFO_VALUE);
    CHECK_FAILS(MPI_Info_set(info, "k", NULL), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Info_delete(info, "k"), MPI_ERR_INFO_NOKEY);
    CHECK_FAILS(MPI_Info_get_nthkey(info, 0, text), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Info_set(MPI_INFO_NULL, "k", "v"), MPI_ERR_INFO);
    CHECK_FAILS(MPI_Info_set(MPI_COMM_WORLD, "k", "v"), MPI_ERR_INFO);
    CHECK_FAILS(MPI_Info_free(&env), MPI_ERR_INFO);
    stale = info;
    MPI_Info_free(&info);
    MPI_Info_create(&info);
    CHECK_FAILS(MPI_Info_free(&stale), MPI_ERR_INFO);
    MPI_Info_free(&info);
}

int main(int argc, char **argv) {
    pthread_t other;
    MPI_Info env;
    keys_and_values();
    pthread_create(&other, NULL, churn, "a");
    churn("b");
    pthread_join(other, NULL);
    MPI_Info_create_env(argc, argv, &env);

    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    bad_arguments();
    any_bytes();
    CHECK(!strcmp(value_of(env, "argv"), "one two") && !strcmp(value_of(env, "maxprocs"), "2"));
    CHECK(!strcmp(value_of(MPI_INFO_ENV, "command"), argv[0]));
    CHECK(!strcmp(value_of(MPI_INFO_ENV, "argv"), "one two"));
    CHECK(!strcmp(value_of(MPI_INFO_ENV, "maxprocs"), "2"));
    CHECK(!strcmp(value_of(MPI_INFO_ENV, "thread_level"), "MPI_THREAD_SINGLE"));
    MPI_Finalize();

    keys_and_values();
    return MPI_Info_free(&env);
}
