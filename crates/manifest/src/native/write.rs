//! Workloads as a native file, which reads back as the same workloads.

use std::time::Duration;

use wakeline_model::{
    Adjustment, Deadline, DisplayDuration, Fallbacks, FormulaTrigger, Function, Kind, Level, Limit,
    Match, Name, Pause, Polled, Program, Quiet, Rate, Resource, Retry, RolloutPolicy, Route, Rule,
    Run, Scale, ScalingPolicy, Setting, Signal, StaticResponse, StaticRoute, Step, StepLimits,
    Trigger, UpstreamTls, Volume, Workload,
};

use super::emit::{Map, Out, list, one, plain, text, word};
use super::scale::{BEHAVIORS, SELECTS, SLEEPS};
use crate::triggers::type_of;

/// Workloads of one name, in different namespaces, go in documents of their own.
pub fn write<'w>(workloads: impl IntoIterator<Item = &'w Workload>) -> String {
    let mut file = "workloads:".to_owned();
    let mut names = std::collections::HashSet::new();
    for workload in workloads {
        if !names.insert(&workload.id.name) {
            file.push_str("\n---\nworkloads:");
            names = [&workload.id.name].into();
        }
        Map::default()
            .with(workload.id.name.as_str(), self::workload(workload))
            .write_block(2, &mut file);
    }
    file + if names.is_empty() { " {}\n" } else { "\n" }
}

/// One workload, with other values for some keys. A key has dots, and goes through `triggers` by name.
/// `None` if one leads nowhere in this workload.
pub(crate) fn write_with(
    workload: &Workload,
    settings: &[(&str, &str)],
    has_default_max: bool,
) -> Option<String> {
    let mut map = self::workload(workload);
    if let Some(Out::Map(scale)) = map.entry("scale").filter(|_| has_default_max) {
        scale.0.retain(|(key, _)| key != "max");
    }
    for (key, value) in settings {
        let trigger = workload.triggers.iter().enumerate().find_map(|(index, trigger)| {
            Some((
                index,
                key.strip_prefix("triggers.")?
                    .strip_prefix(trigger.name.as_str())?
                    .strip_prefix('.')?,
            ))
        });
        match (trigger, map.entry("triggers")) {
            (Some((index, rest)), Some(Out::List(triggers))) => triggers[index].set(rest, value),
            _ if key.starts_with("triggers")
                || (key.starts_with("route") && workload.route.is_none()) =>
            {
                None
            }
            _ => map.set(key, value),
        }?;
    }
    let mut file = "workloads:".to_owned();
    Map::default().with(workload.id.name.as_str(), map).write_block(2, &mut file);
    Some(file + "\n")
}

fn workload(
    Workload { id, kind, run, route, scale, triggers, rollout, needs, groups, function }: &Workload,
) -> Map {
    let is_job = *kind == Kind::Job;
    let is_usual = super::function::is_usual(&id.namespace, !is_job && route.is_some());
    let function = match function.as_deref() {
        Some(function) if *function != Function::default() => Some(self::function(function).into()),
        plain_one => (plain_one.is_some() != is_usual).then(|| plain(!is_usual)),
    };
    let route = route.as_ref().map(|route| self::route(route, run, !needs.is_empty()).into());
    Map::default()
        .changed("namespace", &id.namespace, &Name::default_namespace(), text)
        .maybe("kind", is_job.then(|| text("job")))
        .with("run", self::run(run))
        .maybe("route", route.or((!is_job).then(|| plain(false))))
        .with("scale", self::scale(scale, is_job))
        .with("triggers", list(triggers, |each| trigger(each, is_job).into()))
        .with("rollout", self::rollout(rollout, scale.max))
        .with("needs", list(needs, text))
        .with("groups", list(groups, text))
        .maybe("function", function)
}

fn function(Function { retry, schedules }: &Function) -> Map {
    let (Retry { attempts, codes, min_wait, max_wait, .. }, usual) = (retry, Retry::default());
    let retry = Map::default()
        .maybe("attempts", retry.repeats_calls().then(|| plain(attempts)))
        .changed("codes", codes, &usual.codes, |codes| plain(list(codes, plain).flow()))
        .changed("minWait", *min_wait, usual.min_wait, duration)
        .changed("maxWait", *max_wait, usual.max_wait, duration);
    Map::default().with("retry", retry).with("schedules", list(schedules, text))
}

fn run(run: &Run) -> Map {
    let Run {
        program,
        image,
        args,
        adopt,
        dir,
        env,
        secret_env,
        env_file,
        port,
        port_name,
        volumes,
        stop_signal,
        millicores,
        memory_bytes,
        read_only,
        constraints,
        secrets,
        ready,
        busy,
        start_timeout,
        stop_timeout,
        timeout,
    } = run;
    let usual = Run::default();
    let command = program.as_ref().map(|program| match program {
        Program::Command(words) => list(words, text),
        Program::Shell(line) => text(line),
    });
    let written = env.iter().map(|(name, value)| (name.clone(), text(value)));
    let hidden = secret_env.iter().map(|(name, secret)| (name.clone(), one("secret", secret)));
    Map::default()
        .maybe("adopt", adopt.as_ref().map(text))
        .maybe("image", image.as_ref().map(text))
        .maybe("command", command)
        .with("args", list(args, text))
        .changed("dir", dir, &usual.dir, |dir| text(dir.display()))
        .with("env", Map(written.chain(hidden).collect()))
        .maybe("envFile", env_file.as_ref().map(|path| text(path.display())))
        .maybe("port", port.map(plain).or(port_name.as_ref().map(text)))
        .maybe("cpu", millicores.map(|millis| amount(Resource::Cpu, millis.get().into())))
        .maybe("memory", memory_bytes.map(|bytes| amount(Resource::Memory, bytes.get())))
        .changed("readOnly", *read_only, false, plain)
        .with("constraints", list(constraints, text))
        .with("volumes", list(volumes, volume))
        .with("secrets", list(secrets, text))
        .maybe("ready", ready.as_ref().map(text))
        .maybe("busy", busy.as_ref().map(text))
        .changed("startTimeout", *start_timeout, usual.start_timeout, duration)
        .maybe("stopSignal", stop_signal.map(text))
        .changed("stopTimeout", *stop_timeout, usual.stop_timeout, duration)
        .maybe("timeout", timeout.map(duration))
}

fn volume(Volume { name, path, bytes }: &Volume) -> Out {
    match (name, bytes) {
        (None, None) => text(path),
        (Some(name), None) => text(format!("{name}:{path}")),
        (_, Some(bytes)) => Map::default()
            .maybe("name", name.as_ref().map(text))
            .with("path", text(path))
            .with("size", amount(Resource::Memory, bytes.get()))
            .into(),
    }
}

/// With needs, the usual hold depends on other workloads, so it is always written.
fn route(route: &Route, run: &Run, has_needs: bool) -> Map {
    let Route {
        matches,
        max_in_flight,
        hold,
        drain_timeout,
        quiet,
        waiting_page,
        fallbacks,
        transport,
    } = route;
    let tls = transport.as_ref().and_then(|transport| transport.tls.as_ref()).map(upstream_tls);
    let Fallbacks { static_routes: fixed, placeholder, overflow, standby, answer_timeout } =
        &fallbacks.as_deref().cloned().unwrap_or_default();
    let usual = Route::new(wakeline_model::HostPattern::Any, run);
    let mut matches = matches.iter().map(matched);
    let fixed = list(fixed, |StaticRoute { rule, always, answer }| {
        matched(rule).changed("always", *always, false, plain).with("answer", canned(answer)).into()
    });
    let quiet = quiet.as_deref().map(|Quiet { paths, user_agents, connections }| {
        Map::default()
            .with("paths", list(paths, text))
            .with("userAgents", list(user_agents, text))
            .maybe("connections", connections.map(duration))
    });
    let hold = Map::default()
        .maybe(
            "timeout",
            (has_needs || hold.timeout != usual.hold.timeout).then(|| duration(hold.timeout)),
        )
        .changed("max", hold.max, usual.hold.max, plain);
    matches
        .next()
        .unwrap_or_default()
        .with("also", list(matches, Out::Map))
        .changed(
            "protocol",
            route.protocol(),
            super::transport::usual_protocol(route, run),
            |protocol| word(super::transport::PROTOCOLS, protocol),
        )
        .maybe("upstreamTls", tls)
        .maybe("maxInFlight", max_in_flight.map(plain))
        .with("hold", hold)
        .changed("drainTimeout", *drain_timeout, usual.drain_timeout, duration)
        .maybe("quiet", quiet)
        .changed("waitingPage", *waiting_page, false, plain)
        .maybe("answerTimeout", answer_timeout.map(duration))
        .with("fixed", fixed)
        .maybe("placeholder", placeholder.as_ref().map(canned))
        .maybe("overflow", overflow.as_ref().map(canned))
        .maybe("standby", standby.as_ref().map(text))
}

fn upstream_tls(
    UpstreamTls { server_name, authority, identity, skips_verification }: &UpstreamTls,
) -> Map {
    Map::default()
        .maybe("serverName", server_name.as_ref().map(text))
        .maybe("ca", authority.as_ref().map(|path| text(path.display())))
        .maybe("cert", identity.as_ref().map(|(path, _)| text(path.display())))
        .maybe("key", identity.as_ref().map(|(_, path)| text(path.display())))
        .with("verify", plain(!skips_verification))
}

fn matched(Match { hosts, paths, headers, is_local }: &Match) -> Map {
    if let Some(address) = hosts.first().and_then(|host| host.tcp()) {
        return Map::default().with("tcp", text(address));
    }
    let headers =
        headers.iter().map(|(name, value)| (name.clone(), value.as_ref().map_or(plain("~"), text)));
    let key = if *is_local { "localHosts" } else { "hosts" };
    // No local hosts at all is not what leaving the key out means.
    Map::default()
        .with(key, if hosts.is_empty() && *is_local { plain("[]") } else { list(hosts, text) })
        .maybe("paths", (*paths != ["/"]).then(|| list(paths, text)))
        .with("headers", Map(headers.collect()))
}

fn canned(StaticResponse { status, headers, body, files }: &StaticResponse) -> Map {
    let texts = |map: &std::collections::BTreeMap<String, String>| {
        Map(map.iter().map(|(key, value)| (key.clone(), text(value))).collect())
    };
    Map::default()
        .with("status", plain(status))
        .with("headers", texts(headers))
        .changed("body", &**body, "", text)
        .with("files", texts(files))
}

fn scale(scale: &Scale, is_job: bool) -> Map {
    let Scale {
        min,
        wake,
        max,
        initial,
        pause,
        always_awake,
        idle,
        initial_idle,
        sleep,
        up_window,
        down_window,
        up,
        down,
        poll,
        claim_timeout,
        busy_timeout,
        fallback,
    } = scale;
    let usual = Scale::default();
    let fallback = fallback.map(|fallback| {
        let counts = Map::default()
            .with("after", plain(fallback.after))
            .with("replicas", plain(fallback.replicas));
        counts.changed("behavior", fallback.behavior, Default::default(), |behavior| {
            word(BEHAVIORS, behavior)
        })
    });
    let map = Map::default()
        .with("min", plain(min))
        .changed("wake", *wake, usual.wake, plain)
        .with("max", plain(max))
        .maybe("initial", initial.map(plain));
    let map = match pause {
        Some(Pause::Here) => map.with("paused", plain(true)),
        Some(Pause::At(count)) => map.with("pausedReplicas", plain(count)),
        None => map,
    };
    let sleeps = !is_job && !always_awake && *min == 0;
    map.changed("alwaysAwake", *always_awake, false, plain)
        .maybe("idle", (sleeps || *idle != usual.idle).then(|| duration(*idle)))
        .changed("initialIdle", *initial_idle, usual.initial_idle, duration)
        .changed("sleep", *sleep, usual.sleep, |sleep| word(SLEEPS, sleep))
        .changed("upWindow", *up_window, usual.up_window, duration)
        .changed("downWindow", *down_window, usual.down_window, duration)
        .maybe("up", up.as_deref().map(pace))
        .maybe("down", down.as_deref().map(pace))
        .changed("poll", *poll, usual.poll, duration)
        .changed("claimTimeout", *claim_timeout, usual.claim_timeout, duration)
        .maybe("busyTimeout", busy_timeout.map(duration))
        .maybe("fallback", fallback)
}

fn pace(ScalingPolicy { limits, select, cooldown }: &ScalingPolicy) -> Map {
    let limit = |Limit { step, per }: &Limit| {
        let (key, size) = match step {
            Step::Instances(instances) => ("instances", instances),
            Step::Percent(percent) => ("percent", percent),
        };
        Map::default().with(key, plain(size)).with("per", duration(*per)).into()
    };
    Map::default()
        .with("limits", list(limits, limit))
        .changed("select", *select, Default::default(), |select| word(SELECTS, select))
        .changed("cooldown", *cooldown, Duration::ZERO, duration)
}

fn trigger(Trigger { name, signal }: &Trigger, is_job: bool) -> Map {
    let kind = type_of(signal);
    let map = Map::default().with("type", text(kind)).changed("name", name.as_str(), kind, text);
    match signal {
        Signal::Http { concurrency, rate } => map
            .maybe("concurrency", concurrency.map(plain))
            .maybe("rate", rate.map(|rate| plain(rate.target)))
            .maybe(
                "window",
                rate.map(|rate| rate.window)
                    .filter(|window| *window != Rate::DEFAULT_WINDOW)
                    .map(duration),
            ),
        Signal::Steps { above, add, every } => {
            map.with("above", plain(above)).with("add", plain(add)).with("every", duration(*every))
        }
        Signal::Cron { schedule, replicas } => map
            .with("timezone", text(String::from(schedule.zone.clone())))
            .with("start", text(String::from(schedule.start.clone())))
            .with("end", text(String::from(schedule.end.clone())))
            .with("desiredReplicas", plain(replicas)),
        Signal::Resource { target: Level::Percent(percent), .. } => {
            map.with("value", plain(percent))
        }
        Signal::Resource { resource, target: Level::Amount(size) } => {
            map.with("averageValue", amount(*resource, size.get()))
        }
        Signal::Formula(composite) => {
            let FormulaTrigger { formula, rule, step_limits } = &**composite;
            let mut map = map.with("formula", text(formula.as_str()));
            if let Rule::PerInstance { target, activation } | Rule::Ratio { target, activation } =
                *rule
            {
                map = map.with("target", plain(target)).changed(
                    "activationTarget",
                    activation,
                    0.0,
                    plain,
                );
            }
            judged(map, rule, step_limits)
        }
        Signal::Polled(polled) => {
            let Polled { settings, rule, step_limits, includes_in_progress, .. } = &**polled;
            let map = settings.iter().fold(map, |map, (key, setting)| match setting {
                Setting::Text(value) => map.with(key, text(value)),
                Setting::Secret(name) => map.with(key, one("secret", name)),
                Setting::Variable(name) => map.with(key, one("env", name)),
                // No file has these.
                Setting::Resolved(_) | Setting::Missing(_) => map,
            });
            judged(map, rule, step_limits)
                .maybe("includesInProgress", is_job.then(|| plain(includes_in_progress)))
        }
    }
}

fn judged(map: Map, rule: &Rule, step_limits: &StepLimits) -> Map {
    let StepLimits { tolerance_up: up, tolerance_down: down, max_rise, max_fall, group } =
        step_limits;
    let map = match rule {
        Rule::PerInstance { .. } => map,
        Rule::Ratio { .. } => map.with("metricType", text("Value")),
        Rule::Exact => map.with("rule", text("exact")),
        Rule::Threshold(threshold) => {
            let (key, change) = match threshold.adjustment {
                Adjustment::Add(delta) => ("add", plain(delta)),
                Adjustment::AddPercent(percent) => ("addPercent", plain(percent)),
                Adjustment::Set(count) => ("set", plain(count)),
            };
            let bounds = Map::default()
                .maybe("atLeast", threshold.at_least.map(plain))
                .maybe("below", threshold.below.map(plain))
                .changed("readings", threshold.readings, 1, plain);
            map.with("rule", bounds.with(key, change))
        }
    };
    let map = if up == down {
        map.changed("tolerance", *up, 0.0, plain)
    } else {
        map.with("tolerance", Map::default().with("up", plain(up)).with("down", plain(down)))
    };
    map.maybe("maxRise", max_rise.map(plain))
        .maybe("maxFall", max_fall.map(plain))
        .maybe("group", group.as_ref().map(text))
}

fn rollout(RolloutPolicy { surge, settle, deadline }: &RolloutPolicy, max: u32) -> Map {
    let usual = RolloutPolicy::for_max(max);
    let deadline = match *deadline {
        Deadline::Unset => None,
        Deadline::Never => Some(plain(0)),
        Deadline::After(limit) => Some(duration(limit)),
    };
    Map::default()
        .changed("surge", *surge, usual.surge, plain)
        .changed("settle", *settle, usual.settle, duration)
        .maybe("deadline", deadline)
}

fn duration(duration: Duration) -> Out {
    if duration.subsec_micros().is_multiple_of(1000) {
        plain(DisplayDuration(duration))
    } else {
        plain(duration.as_secs_f64())
    }
}

fn amount(resource: Resource, size: u64) -> Out {
    let units: &[_] = match resource {
        Resource::Cpu => &[("", 1000), ("m", 1)],
        Resource::Memory => &[
            ("Gi", 1 << 30),
            ("G", 1_000_000_000),
            ("Mi", 1 << 20),
            ("M", 1_000_000),
            ("Ki", 1 << 10),
        ],
    };
    let (unit, worth) =
        units.iter().find(|(_, worth)| size.is_multiple_of(*worth)).unwrap_or(&("", 1));
    plain(format!("{}{unit}", size / worth))
}
