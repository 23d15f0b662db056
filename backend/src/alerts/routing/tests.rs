use chrono::TimeDelta;
use gpuward_protocol::Severity::{self, Critical, Info, Warning};
use gpuward_protocol::{Class, Timestamp};

use super::decide::Message::{self, Escalated, Opened, OutlastedSilence, Reminder, Resolved};
use super::decide::{Audience, Heard, Labels, MOST_REMINDERS, Member, Subject, decide};

fn minute(minutes: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + TimeDelta::minutes(minutes)
}

fn rack(name: &str) -> Labels {
    [("rack".to_owned(), name.to_owned())].into()
}

fn everyone() -> Audience {
    Audience {
        wants_incidents: true,
        min_severity: Warning,
        classes: Vec::new(),
        labels: Labels::new(),
        remind_minutes: None,
        recent_reminders: 0,
    }
}

fn member(host: &str, severity: Severity) -> Member {
    Member {
        host: host.to_owned(),
        labels: rack(&host[..1]),
        title: "A GPU fell off the bus".to_owned(),
        class: Class::Hardware,
        severity,
        is_muted: false,
        is_taken: false,
        is_new: false,
        folded_at: Some(minute(0)),
        unsilenced_at: None,
        resolved_at: None,
    }
}

fn alone(member: Member) -> Subject {
    Subject { members: vec![member], ..Subject::default() }
}

fn storm(members: impl IntoIterator<Item = Member>) -> Subject {
    Subject { members: members.into_iter().collect(), is_storm: true, ..Subject::default() }
}

fn heard(severity: Severity) -> Heard {
    Heard { severity, opened_at: minute(0), told_at: minute(0), digested_at: None }
}

/// Each differs from [`everyone`] in one way that keeps a warning of host `a1` out.
fn the_uninterested() -> [Audience; 4] {
    [
        Audience { wants_incidents: false, ..everyone() },
        Audience { min_severity: Critical, ..everyone() },
        Audience { classes: vec![Class::Driver, Class::Application], ..everyone() },
        Audience { labels: rack("b"), ..everyone() },
    ]
}

#[test]
fn a_beginning_goes_to_those_whose_every_filter_it_passes_and_only_once() {
    let subject = alone(member("a1", Warning));
    let picky = Audience { classes: vec![Class::Hardware], labels: rack("a"), ..everyone() };
    assert_eq!(decide(&picky, None, &subject, minute(0)), [Opened(Warning)]);
    assert_eq!(decide(&picky, Some(heard(Warning)), &subject, minute(9999)), []);
    assert_eq!(decide(&picky, None, &alone(member("a1", Info)), minute(0)), []);
    for audience in the_uninterested() {
        assert_eq!(decide(&audience, None, &subject, minute(0)), [], "{audience:?}");
    }
}

#[test]
fn getting_worse_is_an_escalation_for_some_and_the_beginning_for_others() {
    let subject = alone(member("a1", Critical));
    assert_eq!(decide(&everyone(), Some(heard(Warning)), &subject, minute(1)), [Escalated(Critical)]);
    assert_eq!(decide(&everyone(), None, &subject, minute(1)), [Opened(Critical)]);
    assert_eq!(decide(&everyone(), None, &Subject { is_muted: true, ..subject }, minute(1)), []);
}

#[test]
fn the_end_goes_to_exactly_those_who_heard_of_the_beginning() {
    for audience in the_uninterested().into_iter().chain([everyone()]) {
        for is_muted in [false, true] {
            let subject = Subject { is_over: true, is_muted, ..alone(member("a1", Warning)) };
            assert_eq!(decide(&audience, Some(heard(Warning)), &subject, minute(1)), [Resolved]);
            assert_eq!(decide(&audience, None, &subject, minute(1)), []);
        }
    }
}

#[test]
fn what_was_over_before_it_could_be_told_is_told_whole() {
    let brief = Member { is_new: true, resolved_at: Some(minute(0)), ..member("a1", Warning) };
    let subject = Subject { is_over: true, ..alone(brief) };
    assert_eq!(decide(&everyone(), None, &subject, minute(0)), [Opened(Warning), Resolved]);
}

#[test]
fn what_outlasts_a_silence_is_told_once() {
    let subject = alone(Member { unsilenced_at: Some(minute(5)), ..member("a1", Warning) });
    assert_eq!(decide(&everyone(), None, &subject, minute(5)), [Opened(Warning)]);
    assert_eq!(decide(&everyone(), Some(heard(Warning)), &subject, minute(5)), [OutlastedSilence]);
    let told = Heard { told_at: minute(5), ..heard(Warning) };
    assert_eq!(decide(&everyone(), Some(told), &subject, minute(6)), []);
}

#[test]
fn reminders_keep_their_gap_and_stop_once_someone_has_taken_it() {
    let (hourly, subject) =
        (Audience { remind_minutes: Some(60), ..everyone() }, alone(member("a1", Warning)));
    let at = |audience, subject: &Subject, now| decide(audience, Some(heard(Warning)), subject, minute(now));
    assert_eq!(at(&hourly, &subject, 59), []);
    assert_eq!(at(&hourly, &subject, 60), [Reminder]);
    assert_eq!(at(&hourly, &Subject { is_taken: true, ..subject.clone() }, 60), []);
    assert_eq!(at(&hourly, &Subject { is_muted: true, ..subject.clone() }, 60), []);
    assert_eq!(at(&hourly, &storm([Member { is_taken: true, ..member("a1", Warning) }]), 60), []);
    let swamped = Audience { recent_reminders: MOST_REMINDERS, ..hourly.clone() };
    assert_eq!(at(&swamped, &subject, 60), []);
}

#[test]
fn a_storm_is_as_grave_for_a_channel_as_the_worst_of_what_it_would_have_heard() {
    let silenced = Member { is_muted: true, ..member("c1", Critical) };
    let subject = storm([member("a1", Critical), member("b1", Warning), silenced]);
    let told = |name| decide(&Audience { labels: rack(name), ..everyone() }, None, &subject, minute(0));
    assert_eq!(
        ["a", "b", "c", "d"].map(told),
        [vec![Opened(Critical)], vec![Opened(Warning)], vec![], vec![]]
    );
}

#[test]
fn a_digest_comes_soon_then_seldom_and_only_with_news() {
    let late = |number| Member { folded_at: Some(minute(1)), ..member(&format!("a{number:02}"), Warning) };
    let cured = Member { resolved_at: Some(minute(1)), ..member("a-cured", Warning) };
    let elsewhere = Member { labels: rack("b"), ..late(99) };
    let subject = storm((0..30).map(late).chain([cured, elsewhere, member("a-first", Warning)]));
    let audience = Audience { labels: rack("a"), ..everyone() };
    let after = |last: Option<i64>, subject: &Subject, now| {
        decide(
            &audience,
            Some(Heard { digested_at: last.map(minute), ..heard(Warning) }),
            subject,
            minute(now),
        )
    };

    assert_eq!(after(None, &subject, 0), []);
    let [Message::Digest(digest)] = &after(None, &subject, 1)[..] else { panic!("no digest") };
    assert_eq!((digest.opened, digest.resolved, digest.open, digest.hosts), (30, 1, 31, 32));
    assert_eq!((digest.lines.len(), digest.lines[0].as_str()), (20, "a00: A GPU fell off the bus"));

    assert_eq!(after(Some(0), &subject, 4), []);
    assert!(matches!(after(Some(0), &subject, 5)[..], [Message::Digest(_)]));
    assert_eq!(after(Some(1), &subject, 60), []);

    let over = Subject { is_over: true, ..subject };
    assert!(matches!(after(Some(0), &over, 2)[..], [Message::Digest(_), Resolved]));
    assert_eq!(after(Some(1), &over, 2), [Resolved]);
}
