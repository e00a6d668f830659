//! The suite's tests, one file for each topic. Each checks one rule, through the public traits.

pub(crate) mod claim;
pub(crate) mod coalescing;
pub(crate) mod dead;
pub(crate) mod durability;
pub(crate) mod editing;
pub(crate) mod expiry;
pub(crate) mod fanout;
pub(crate) mod groups;
pub(crate) mod history;
pub(crate) mod history_rows;
pub(crate) mod lease;
pub(crate) mod limits;
pub(crate) mod listing;
pub(crate) mod ordering;
pub(crate) mod policies;
pub(crate) mod prune;
pub(crate) mod put;
pub(crate) mod records;
pub(crate) mod rescheduling;
pub(crate) mod settle;
pub(crate) mod stats;
pub(crate) mod steer;
pub(crate) mod transaction;
pub(crate) mod unique;
mod wake_ups;
pub(crate) mod watch;
pub(crate) mod workflows;

pub(crate) use crate::{model, race};

/// Hands `$then` its own arguments, then every topic with the part that it needs and its cases.
///
/// A case that is missing here is dead code, which the compiler reports.
#[doc(hidden)]
#[macro_export]
macro_rules! __cases {
    ([$($then:tt)*] $($arguments:tt)*) => {
        $($then)*! {
            $($arguments)*
            transaction [] {
                commits_every_call
                error_rolls_back_every_call
                panic_rolls_back
                refused_call_leaves_it_usable
                begins_with_no_last_failure
                every_owner_commits_and_rolls_back
                re_entry_never_deadlocks
                read_sees_nothing_uncommitted
                read_sees_one_snapshot
                time_is_the_stores_clock
                clock_is_read_after_the_lock
                outboxes_are_separate
            }
            put [] {
                keeps_every_field
                defaults_are_plain
                delay_counts_from_the_stores_time
                receipts_are_in_input_order
                large_batch_is_atomic
                ids_are_v7_and_never_reused
                order_holds_while_the_clock_stands_still
                order_holds_when_the_clock_steps_back
            }
            unique [] {
                repeat_returns_the_first_id
                other_content_conflicts
                key_outlives_its_job
                repeats_in_a_batch_act_in_sequence
                conflict_frees_the_batchs_other_keys
                key_spaces_never_meet
                first_of_two_racers_creates
                second_racer_creates_after_a_rollback
            }
            prune [] {
                age_counts_from_the_first_put
                spares_keys_of_queued_and_dead_jobs
                batch_is_bounded_and_oldest_first
                works_through_many_keys_of_one_time
                count_is_what_a_prune_takes
            }
            limits [] {
                longest_texts_are_kept
                largest_payload_is_kept
                past_a_limit_nothing_is_written
                texts_are_compared_exactly
                earliest_and_latest_times_are_kept
                lengths_are_cut_to_milliseconds
                error_text_is_never_refused
                largest_claim_is_whole
                attempts_and_lapses_count_on
            }
            claim [] {
                orders_by_priority_due_time_then_put
                merges_kinds_into_one_line
                due_means_at_or_before_now
                due_job_waits_again_if_the_clock_steps_back
                takes_only_exact_kinds
                takes_no_more_than_its_total
                keeps_to_each_kinds_maximum
                stops_at_the_byte_budget
                budget_ignores_jobs_past_a_maximum
                leaves_lower_priorities_alone
                leases_under_one_fresh_token
                looks_past_what_it_cannot_take
            }
            lease [] {
                hides_the_job_until_it_ends
                takeover_adds_a_lapse_not_an_attempt
                lapsed_job_keeps_its_place
                stale_holder_cannot_settle
                stale_holder_cannot_extend
                each_lease_of_a_batch_is_fenced_by_its_own_token
                lapsed_lease_that_nobody_took_is_good
                survives_a_claim_that_passes_it_over
                extend_counts_from_now_and_never_shortens
                extend_reports_on_each_lease
                ends_with_any_verdict
            }
            settle [] {
                done_deletes_the_job
                retry_keeps_the_attempt_and_the_error
                defer_gives_the_attempt_back
                release_keeps_the_place_and_the_lapses
                retried_job_keeps_its_put_order
                repeated_lease_acts_once
                large_mixed_batch_skips_only_stale_leases
            }
            ordering [] {
                one_at_a_time_in_put_order
                keys_are_independent
                waiting_head_is_never_displaced
                unfinished_head_keeps_the_key
                done_dead_or_cancelled_head_frees_the_key
                cancelling_a_follower_frees_nothing
                freed_job_keeps_its_time_and_place
                holds_within_one_transaction
                put_that_overlaps_the_heads_end_is_not_stranded
                late_commit_never_joins_a_running_head
            }
            dead [] {
                letter_keeps_the_whole_job
                replay_restores_the_job_without_its_history
                replayed_job_is_last_in_its_key
                replay_takes_its_turn_among_puts
                same_millisecond_deaths_replay_in_order
                replay_keeps_a_keys_order
                purge_deletes_one_letter
                letter_is_found_by_its_job
                batch_is_bounded_and_oldest_first
                filters_choose_what_is_swept
                sweep_ends_at_its_cutoff
                batches_keep_to_an_earlier_cutoff
            }
            stats [] {
                each_job_has_one_state
                counts_each_kind
                oldest_available_ignores_other_states
                next_due_covers_due_times_and_lease_ends
                next_due_skips_what_no_claim_can_take
                every_search_finds_what_is_due
                few_kinds_leave_out_only_what_is_blocked
                queued_kinds_are_found_by_name_or_prefix
                queued_kind_is_found_once_its_key_is_free
            }
            listing [] {
                pages_newest_first_through_ties
                page_has_ten_to_a_thousand_rows
                byte_budget_ends_a_page_and_loses_no_row
                cursor_survives_the_deletion_of_its_row
                cursor_from_a_time_is_strictly_before_it
                cursor_may_hold_any_id
                cursor_belongs_to_one_listing_and_outbox
                replayed_job_is_listed_by_its_creation_time
                filters_apply_before_the_limit
                finds_a_job_by_id_or_unique_key
                lookup_obeys_the_rest_of_its_filter_and_the_cursor
            }
            steer [] {
                cancel_removes_a_job_that_is_not_running
                cancel_of_a_running_job_needs_force
                run_now_makes_a_job_due
                run_now_leaves_a_lease_alone
                run_now_never_jumps_a_key
                pause_holds_every_version_on_every_handle
                pause_lets_leased_jobs_finish
                policy_is_obeyed_or_refused
                history_is_kept_or_refused
                options_are_obeyed_or_refused
                cancel_by_filter_takes_bounded_batches
                cancel_by_ids_takes_only_those
            }
            watch [] {
                wakes_for_a_put_on_any_handle
                wakes_after_the_commit
                wakes_for_whatever_frees_a_job
                wakes_whatever_else_the_commit_does
                commit_between_mark_and_wait_is_not_missed
                can_be_interrupted
                holds_no_connection
            }
            fanout [fanout] {
                event_is_one_job_until_dispatched
                delivery_carries_the_event_and_its_target
                repeat_is_a_no_op
                refused_event_writes_nothing
                event_ids_and_unique_keys_never_meet
                pages_are_taken_once_in_order
                many_pages_keep_their_order
                pages_survive_death_and_replay
                pages_go_with_their_job
                each_target_gets_one_job_whatever_fails
                delivery_retries_and_dies_alone
                keyed_events_reach_each_target_in_order
                unreadable_event_dies_and_stops_no_other
                racing_dispatchers_reach_each_target_once
            }
            durability [durability] {
                everything_committed_survives
                put_order_goes_on
                cursor_still_works
            }
            records [policies] {
                keep_any_bytes
                get_and_lock_answer_each_key_in_order
                changes_commit_or_roll_back
                range_is_half_open_and_in_byte_order
                purge_takes_only_what_has_expired
                commit_wakes_workers_if_asked
                locked_record_loses_no_update
            }
            groups [policies] {
                line_is_one_kind_and_priority_in_order
                probe_keeps_between_its_places
                summary_has_each_groups_first_job_and_the_last
                groups_are_walked_in_byte_order
                next_job_of_an_ordering_key_joins_its_line
                lease_takes_the_chosen_jobs_as_a_claim_would
                lease_leaves_out_what_cannot_start
                survey_has_the_live_leases_of_the_counted_names
                every_end_of_a_lease_frees_its_slot
                prepare_ends_lapsed_leases
                survey_names_the_paused
                counts_cover_every_state
            }
            policies [policies] {
                changes_commit_or_roll_back
                concurrency_is_shared_by_all_handles
                lapsed_holder_cannot_come_back_to_its_slot
                each_group_has_its_own_slots
                longest_match_gives_each_setting
                rate_spaces_starts_and_counts_retries
                names_that_share_a_rate_share_its_burst
                state_of_an_idle_group_goes_away
                groups_take_turns_within_a_priority
                one_job_passes_a_backlog
                pause_may_have_a_group_and_an_end
                deliveries_count_in_the_group_that_is_named
                no_limit_is_passed
                agrees_with_the_model
            }
            history_rows [history] {
                keep_every_field
                row_replaces_the_one_with_its_id
                changes_commit_or_roll_back
                scan_goes_back_by_time_and_then_id
                scan_matches_exactly_and_before_its_limit
                tallies_add_up_by_name_and_minute
                names_are_those_with_a_row_or_a_tally
                prune_spares_a_row_that_has_moved
                skipping_lasts_for_one_transaction
                commit_wakes_for_an_end
                no_tally_is_lost
            }
            history [history] {
                record_has_the_job_its_attempts_and_its_result
                cancel_is_recorded_in_its_transaction
                name_without_a_history_leaves_none
                replay_reopens_a_record
                record_outlives_its_dead_letter
                every_way_to_end_a_lapsed_lease_records_it
                stale_holder_records_nothing
                leased_job_names_its_worker
                waiter_learns_of_an_end_on_another_handle
                each_job_has_one_end
                agrees_with_the_model
            }
            editing [editing] {
                commits_or_rolls_back_as_one_call
                find_says_where_each_job_is
                waiting_job_is_blocked_until_it_is_let_go
                job_that_is_let_go_goes_last_in_its_key
                save_rewrites_a_job_and_ends_its_lease
                stopped_job_holds_its_key
                removal_and_burial_free_the_key
                locked_record_is_read_as_its_holder_left_it
                commit_wakes_for_an_edit
            }
            coalescing [editing] {
                put_keeps_updates_or_replaces_the_waiting_job
                key_belongs_to_its_name
                puts_of_a_batch_act_in_sequence
                maximum_wait_bounds_a_debounce
                job_that_cannot_change_in_place_is_exchanged
                put_while_the_job_runs_makes_one_successor
                job_is_dropped_for_its_successor_unless_it_dies
                replay_takes_no_put_however_the_job_died
                lapsed_job_gives_way_to_its_successor
                lapsed_job_gives_way_under_a_limit_too
                job_gives_way_to_a_successor_that_is_done
                kept_job_starts_only_after_the_put_commits
                release_beside_an_open_put_leaves_one_fresh_job
                last_put_of_each_key_is_run
                agrees_with_the_model
            }
            expiry [editing] {
                job_never_starts_after_its_expiry
                housekeeping_ends_a_job_that_no_claim_takes
                replay_clears_the_expiry
                expiry_is_recorded
                expiry_follows_the_content_of_a_coalesced_job
                repeat_of_a_unique_put_leaves_the_expiry
            }
            rescheduling [editing] {
                waiting_job_moves_to_any_time
                move_never_jumps_a_key
                release_fences_off_the_holder
                limited_claims_see_a_job_that_was_moved_or_released
                forgotten_key_can_be_put_again
                dead_letter_is_replayed_by_its_job_or_key
                job_that_would_die_holds_its_key
            }
            workflows [editing] {
                is_put_whole_and_once
                waiting_member_says_what_it_waits_for
                replay_resumes_what_a_dead_member_holds_up
                cancelled_or_purged_member_cancels_what_follows
                step_may_run_after_any_end_and_is_told_the_counts
                member_adds_jobs_with_its_success
                large_step_is_let_go_and_its_results_are_paged
                is_cancelled_as_a_whole
                lapsed_member_of_a_cancelled_workflow_never_starts
                cancel_by_filter_tells_the_workflow
                member_that_ends_unseen_strands_nothing
                is_listed_until_it_is_pruned
                waiter_learns_of_the_end_on_another_handle
                each_step_begins_once
                agrees_with_the_model
            }
            model [] {
                agrees_over_random_histories
                agrees_from_large_states
                agrees_on_near_texts
                agrees_on_near_numbers
            }
            race [] {
                no_job_is_lost_or_under_two_leases
                each_key_keeps_its_order
                each_unique_key_has_one_creator
                each_dead_letter_is_taken_once
                job_is_cancelled_or_claimed
                no_reader_sees_half_a_transaction
                key_of_a_live_job_is_never_pruned
            }
        }
    };
}
