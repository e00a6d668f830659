//! Mistakes that backends make, each with the case that catches it.

use std::panic::catch_unwind;
use std::time::Duration;

use conformance::__private::{Parts, run};

use crate::backend::{BUG, Disk};

const MODEL: &str = "model::agrees_over_random_histories";
const TEXTS: &str = "model::agrees_on_near_texts";
const NUMBERS: &str = "model::agrees_on_near_numbers";
const LARGE: &str = "model::agrees_from_large_states";
const COUNTS: &str = "limits::attempts_and_lapses_count_on";
const PAGES: &str = "fanout::many_pages_keep_their_order";
const WAKES: &str = "watch::wakes_whatever_else_the_commit_does";
const POLICY_MODEL: &str = "policies::agrees_with_the_model";
const RANGE: &str = "records::range_is_half_open_and_in_byte_order";
const EXPIRY: &str = "records::purge_takes_only_what_has_expired";
const POLICY_WAKES: &str = "records::commit_wakes_workers_if_asked";
const LINE: &str = "groups::line_is_one_kind_and_priority_in_order";
const PLACES: &str = "groups::probe_keeps_between_its_places";
const GROUPS: &str = "groups::groups_are_walked_in_byte_order";
const LEASE: &str = "groups::lease_leaves_out_what_cannot_start";
const SLOTS: &str = "groups::survey_has_the_live_leases_of_the_counted_names";
const LAPSES: &str = "groups::prepare_ends_lapsed_leases";
const LAPSED_HOLDER: &str = "policies::lapsed_holder_cannot_come_back_to_its_slot";
const HISTORY_MODEL: &str = "history::agrees_with_the_model";
const SCAN_ORDER: &str = "history_rows::scan_goes_back_by_time_and_then_id";
const SCAN_FILTER: &str = "history_rows::scan_matches_exactly_and_before_its_limit";
const ONE_ROW: &str = "history_rows::row_replaces_the_one_with_its_id";
const TALLIES: &str = "history_rows::tallies_add_up_by_name_and_minute";
const HISTORY_NAMES: &str = "history_rows::names_are_those_with_a_row_or_a_tally";
const PRUNE: &str = "history_rows::prune_spares_a_row_that_has_moved";
const SKIP: &str = "history_rows::skipping_lasts_for_one_transaction";
const END_WAKES: &str = "history_rows::commit_wakes_for_an_end";
const CANCEL: &str = "history::cancel_is_recorded_in_its_transaction";
const REPLAY: &str = "history::replay_reopens_a_record";
const RECORDED_LAPSE: &str = "history::every_way_to_end_a_lapsed_lease_records_it";
const HOLDER: &str = "history::leased_job_names_its_worker";
const KEY_MODEL: &str = "coalescing::agrees_with_the_model";
const WORKFLOW_MODEL: &str = "workflows::agrees_with_the_model";
const FIND: &str = "editing::find_says_where_each_job_is";
const WAITS: &str = "editing::waiting_job_is_blocked_until_it_is_let_go";
const JOINS_KEY: &str = "editing::job_that_is_let_go_goes_last_in_its_key";
const SAVE: &str = "editing::save_rewrites_a_job_and_ends_its_lease";
const STOP: &str = "editing::stopped_job_holds_its_key";
const BURY: &str = "editing::removal_and_burial_free_the_key";
const EDIT_WAKES: &str = "editing::commit_wakes_for_an_edit";
const SUCCESSOR: &str = "coalescing::put_while_the_job_runs_makes_one_successor";
const CLEARS: &str = "expiry::replay_clears_the_expiry";
const MOVE: &str = "rescheduling::move_never_jumps_a_key";
const RELEASE: &str = "rescheduling::release_fences_off_the_holder";
const FORGET: &str = "rescheduling::forgotten_key_can_be_put_again";
const BY_KEY: &str = "rescheduling::dead_letter_is_replayed_by_its_job_or_key";
const HOLDS_KEY: &str = "rescheduling::job_that_would_die_holds_its_key";
const CASCADE: &str = "workflows::cancelled_or_purged_member_cancels_what_follows";
const UNSEEN: &str = "workflows::member_that_ends_unseen_strands_nothing";

/// Steps and calls in the story of a failure that has been shrunk.
const SHORT: usize = 30;

/// What `case` says of the backend with `bug`; `None` if it passes.
fn failure(bug: Bug, case: &str) -> Option<String> {
    BUG.set(Some(bug));
    // This backend notifies before its `write` returns.
    let parts = Parts::default().wakes_within(Duration::ZERO);
    let ended = catch_unwind(|| {
        run::<Disk>(
            case,
            parts.fanout().durability().policies().history().editing(),
        )
    });
    BUG.set(None);
    Some(*ended.err()?.downcast::<String>().ok()?)
}

#[track_caller]
fn assert_names_a_rule(failure: Option<String>) -> String {
    let message = failure.expect("the bug was not caught");
    for part in ["broken rule: ", "expected: ", "came: "] {
        assert!(message.contains(part), "no {part:?} in {message}");
    }
    message
}

fn model_catches(bug: Bug) {
    let message = assert_names_a_rule(failure(bug, MODEL));
    assert!(message.contains("CONFORMANCE_SEED="), "{message}");
    assert!(message.lines().count() <= SHORT, "{message}");
}

/// The scheduler decides whether threads meet, so a race gets more than one go.
fn threads_catch(bug: Bug, case: &str) {
    assert_names_a_rule((0..50).find_map(|_| failure(bug, case)));
}

#[test]
fn a_failure_shows_the_field_that_differs_and_no_other() {
    let message = assert_names_a_rule(failure(Bug::ReleaseKeepsTheAttempt, MODEL));
    let field = "differs in: .job.attempts\n   expected: 0\n       came: 1\n";
    assert!(message.contains(field), "{message}");
    assert!(!message.contains("created_at"), "{message}");
}

macro_rules! bugs {
    (
        sequential { $($bug:ident => $case:literal,)* }
        of_a_kind { $($subtle:ident => $($test:ident)and+,)* }
        concurrent { $($racy:ident => $($race:literal)and+,)* }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Bug { $($bug,)* $($subtle,)* $($racy,)* }

        #[allow(non_snake_case)]
        mod a_named_case_catches {
            use super::*;
            $(#[test] fn $bug() { assert_names_a_rule(failure(Bug::$bug, $case)); })*
            $(#[test] fn $racy() { $(threads_catch(Bug::$racy, $race);)+ })*
        }

        #[allow(non_snake_case)]
        mod the_test_of_its_kind_catches {
            use super::*;
            $(#[test] fn $subtle() { $(assert_names_a_rule(failure(Bug::$subtle, $test));)+ })*
        }

        #[allow(non_snake_case)]
        mod the_model_alone_catches {
            $(#[test] fn $bug() { super::model_catches(super::Bug::$bug); })*
        }
    };
}

bugs! {
    sequential {
        RollbackKeepsUniqueKeys => "transaction::error_rolls_back_every_call",
        ConflictKeepsPartOfItsBatch => "transaction::refused_call_leaves_it_usable",
        TakesPutOrderFromTheClock => "put::order_holds_when_the_clock_steps_back",
        IgnoresTheFingerprint => "unique::other_content_conflicts",
        ForgetsAKeyWhenDone => "unique::key_outlives_its_job",
        PrunesTheKeysOfDeadJobs => "prune::spares_keys_of_queued_and_dead_jobs",
        ClaimsOtherVersions => "claim::takes_only_exact_kinds",
        IgnoresPriority => "claim::orders_by_priority_due_time_then_put",
        DueMeansStrictlyBefore => "claim::due_means_at_or_before_now",
        IgnoresAKindsMaximum => "claim::keeps_to_each_kinds_maximum",
        SkipsAJobThatDoesNotFit => "claim::stops_at_the_byte_budget",
        CountsALapseAsAnAttempt => "lease::takeover_adds_a_lapse_not_an_attempt",
        LapsedJobLosesItsPlace => "lease::lapsed_job_keeps_its_place",
        SettleIgnoresTheToken => "lease::stale_holder_cannot_settle",
        ExtendIgnoresTheToken => "lease::stale_holder_cannot_extend",
        FencesByTheClock => "lease::lapsed_lease_that_nobody_took_is_good",
        ExtendShortens => "lease::extend_counts_from_now_and_never_shortens",
        SettleLeavesTheToken => "lease::ends_with_any_verdict",
        RetryKeepsTheLapses => "settle::retry_keeps_the_attempt_and_the_error",
        ReleaseKeepsTheAttempt => "settle::release_keeps_the_place_and_the_lapses",
        DeadHeadKeepsItsKey => "ordering::done_dead_or_cancelled_head_frees_the_key",
        CancelledFollowerFreesTheNext => "ordering::cancelling_a_follower_frees_nothing",
        DropsTheVersionAtDeath => "dead::letter_keeps_the_whole_job",
        OrdersDeathsOfOneTimeByJobId => "dead::same_millisecond_deaths_replay_in_order",
        ReplayMakesANewId => "dead::replay_restores_the_job_without_its_history",
        ReplayJumpsItsKey => "dead::replayed_job_is_last_in_its_key",
        CountsLapsedJobsAsProcessing => "stats::each_job_has_one_state",
        NextDueCountsBlockedJobs => "stats::next_due_skips_what_no_claim_can_take",
        PagesByTimeAlone => "listing::pages_newest_first_through_ties",
        FiltersAfterTheLimit => "listing::filters_apply_before_the_limit",
        CancelsARunningJob => "steer::cancel_of_a_running_job_needs_force",
        RunNowPostponesAnOverdueJob => "steer::run_now_makes_a_job_due",
        PausesOnlyTheFirstVersion => "steer::pause_holds_every_version_on_every_handle",
        FansOutARepeatTwice => "fanout::repeat_is_a_no_op",
        DropsPagesAtDeath => "fanout::pages_survive_death_and_replay",
        EventIdsShareTheKeySpace => "fanout::event_ids_and_unique_keys_never_meet",
        ReopenEndsLeases => "durability::everything_committed_survives",
    }
    of_a_kind {
        SweepsGroupsByLike => TEXTS,
        JoinsNameAndVersion => TEXTS,
        FreesAKeyByItsFirstBytes => TEXTS,
        AnEmptyErrorKeepsTheLast => TEXTS,
        KeepsHalfAToken => NUMBERS and MODEL,
        CutsTheBudgetTo32Bits => NUMBERS,
        ClaimDropsPausedJobsAfterAWindow => LARGE,
        SweepsWithinAWindow => LARGE,
        AttemptsStopAt255 => COUNTS,
        OrdersPagesAsText => PAGES and MODEL,
        AnEventWakesNobody => WAKES and MODEL,
        OnlyTheLastCallWakes => WAKES and MODEL,
        RangeIncludesItsEnd => RANGE,
        PutKeepsTheOldExpiry => EXPIRY,
        APolicyWakesNobody => POLICY_WAKES,
        ProbesFindBlockedJobs => LINE and POLICY_MODEL,
        KeepsAGroupInPutOrder => LINE and POLICY_MODEL,
        ProbesFromAfterTheirPlace => PLACES and POLICY_MODEL,
        ComparesGroupsInAnyCase => GROUPS and POLICY_MODEL,
        LeasesAJobThatIsNotDue => LEASE,
        MatchesAPrefixByLike => SLOTS,
        EndsLapsedLeasesOfItsKindsAlone => LAPSES,
        PrepareKeepsTheAttempt => LAPSES and POLICY_MODEL,
        PrepareLeavesTheToken => LAPSES and LAPSED_HOLDER and POLICY_MODEL,
        ScansByTimeAlone => SCAN_ORDER and HISTORY_MODEL,
        ScansGroupsInAnyCase => SCAN_FILTER and HISTORY_MODEL,
        KeepsTheFirstEnd => ONE_ROW and REPLAY and HISTORY_MODEL,
        ReplacesATally => TALLIES and HISTORY_MODEL,
        SumsTheLongestRun => TALLIES,
        ForgetsTheNamesOfTallies => HISTORY_NAMES,
        PrunesByIdAlone => PRUNE,
        NeverSkipsHistory => SKIP,
        AnEndWakesNobody => END_WAKES,
        CancelLeavesNoRecord => CANCEL and HISTORY_MODEL,
        CancelForgetsTheLease => CANCEL and HISTORY_MODEL,
        ReplayLeavesTheEnd => REPLAY and HISTORY_MODEL,
        ClaimRecordsNoLapse => RECORDED_LAPSE and HISTORY_MODEL,
        PrepareRecordsNoLapse => RECORDED_LAPSE,
        DrawsItsOwnToken => HOLDER,
        InsertIgnoresTheHold => WAITS and WORKFLOW_MODEL,
        RunNowStartsAWaitingJob => WAITS,
        UnblockDropsTheOrderingKey => JOINS_KEY,
        FindsDeadJobsGone => FIND and UNSEEN and WORKFLOW_MODEL,
        FindsNoLapsedLease => SUCCESSOR,
        SaveLeavesTheLease => SAVE and RELEASE,
        SaveKeepsTheHeaders => SAVE and KEY_MODEL and WORKFLOW_MODEL,
        SaveJumpsItsKey => SAVE and MOVE,
        StopOnlyPostpones => STOP and HOLDS_KEY,
        CountsNoStoppedJobs => STOP,
        BuryLeavesNoLetter => BURY and KEY_MODEL,
        AnEditWakesNobody => EDIT_WAKES,
        ForgetsKeysInAnyCase => FORGET,
        FindsOnlyTheKeysOfQueuedJobs => BY_KEY,
        CancelIgnoresMarks => CASCADE and WORKFLOW_MODEL,
        PurgeIgnoresMarks => CASCADE and WORKFLOW_MODEL,
        ReplayIgnoresMarks => CLEARS and WORKFLOW_MODEL,
    }
    concurrent {
        ReadsTheClockBeforeTheLock => "transaction::clock_is_read_after_the_lock",
        ReadsHaveNoSnapshot => "transaction::read_sees_one_snapshot"
            and "race::no_reader_sees_half_a_transaction",
        ReadsPausesOutsideTheSnapshot => "transaction::read_sees_one_snapshot",
        LooksUpAKeyBeforeTheLock => "unique::first_of_two_racers_creates"
            and "race::each_unique_key_has_one_creator",
        LooksForAHeadBeforeTheLock => "ordering::put_that_overlaps_the_heads_end_is_not_stranded"
            and "race::each_key_keeps_its_order",
        ChoosesJobsBeforeTheLock => "race::no_job_is_lost_or_under_two_leases",
        ChoosesLettersBeforeTheLock => "race::each_dead_letter_is_taken_once",
        LooksForALeaseBeforeTheLock => "race::job_is_cancelled_or_claimed",
        PruneReadsTheQueueBeforeTheLock => "race::key_of_a_live_job_is_never_pruned",
        ReadsAPageBeforeTheLock => "fanout::racing_dispatchers_reach_each_target_once",
        ReadsARecordBeforeTheLock => "records::locked_record_loses_no_update"
            and "policies::no_limit_is_passed",
        CountsSlotsBeforeTheLock => "policies::no_limit_is_passed",
        ReadsATallyBeforeTheLock => "history_rows::no_tally_is_lost",
        RecordsACancelThatLost => "history::each_job_has_one_end",
        EditsARecordFromBeforeTheLock => "editing::locked_record_is_read_as_its_holder_left_it"
            and "coalescing::last_put_of_each_key_is_run" and "workflows::each_step_begins_once",
        FindsJobsBeforeTheLock => "coalescing::last_put_of_each_key_is_run",
    }
}
