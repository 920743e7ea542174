//! Assembles a seccomp filter. The published assemblers have one outcome for a whole filter, and
//! none of them is notification.

use std::collections::BTreeMap;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Allow,
    Fail(i32),
    Notify,
}

/// A condition on half of an argument. The kernel ignores the high half of an `int`, so a filter must.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Test {
    offset: u32,
    mask: u32,
    value: u32,
    is_equal: bool,
}

impl Test {
    pub const fn equals(argument: u32, value: u32) -> Self {
        Self::masked(argument, u32::MAX, value)
    }

    pub const fn masked(argument: u32, mask: u32, value: u32) -> Self {
        Self { offset: ARGUMENTS + 8 * argument, mask, value, is_equal: true }
    }

    pub const fn has_any(argument: u32, bits: u32) -> Self {
        Self::masked(argument, bits, 0).negated()
    }

    pub const fn negated(self) -> Self {
        Self { is_equal: !self.is_equal, ..self }
    }

    /// The same test on the high half, which a pointer needs as well.
    pub const fn high(self) -> Self {
        Self { offset: self.offset + 4, ..self }
    }
}

/// The outcome of a call for which every test holds. A call that meets no check is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub tests: Vec<Test>,
    pub outcome: Outcome,
}

impl Check {
    pub fn new(tests: impl Into<Vec<Test>>, outcome: Outcome) -> Self {
        Self { tests: tests.into(), outcome }
    }
}

pub struct Program(Vec<sock_filter>);

impl Program {
    /// A call that is not in `calls`, or is of another ABI, fails with `ENOSYS`, on which libraries
    /// fall back. x32 calls have numbers above all of these.
    pub fn assemble(calls: &BTreeMap<i64, Vec<Check>>) -> Self {
        let unknown = [Check::new([], Outcome::Fail(libc::ENOSYS))];
        let mut ranges: Vec<(u32, &[Check])> = Vec::new();
        for number in 0..=calls.keys().last().map_or(0, |last| last + 1) {
            let checks = calls.get(&number).map_or(&unknown[..], Vec::as_slice);
            if ranges.last().is_none_or(|(_, last)| *last != checks) {
                ranges.push((number as u32, checks));
            }
        }
        let mut code = vec![load(ARCH), jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0)];
        code.extend([finish(Outcome::Fail(libc::ENOSYS)), load(NUMBER)]);
        code.extend(search(&ranges));
        Self(code)
    }

    pub fn instructions(&self) -> &[sock_filter] {
        &self.0
    }
}

/// A binary search on the call's number.
fn search(ranges: &[(u32, &[Check])]) -> Vec<sock_filter> {
    if let [(_, checks)] = ranges {
        return decide(checks);
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let below = search(low);
    let mut code = match u8::try_from(below.len()) {
        Ok(distance) => vec![jump(BPF_JGE, high[0].0, distance, 0)],
        Err(_) => vec![jump(BPF_JGE, high[0].0, 0, 1), jump(BPF_JA, below.len() as u32, 0, 0)],
    };
    code.extend(below);
    code.extend(search(high));
    code
}

fn decide(checks: &[Check]) -> Vec<sock_filter> {
    let mut code = Vec::new();
    for Check { tests, outcome } in checks {
        // Built backwards, so that each test knows how far away the next check is.
        let mut check = vec![finish(*outcome)];
        for test in tests.iter().rev() {
            let skip = check.len() as u8;
            let (equal, other) = if test.is_equal { (0, skip) } else { (skip, 0) };
            check.push(jump(BPF_JEQ, test.value, equal, other));
            check.extend((test.mask != u32::MAX).then(|| statement(BPF_ALU | BPF_AND, test.mask)));
            check.push(load(test.offset));
        }
        code.extend(check.into_iter().rev());
        if tests.is_empty() {
            return code;
        }
    }
    code.push(finish(Outcome::Allow));
    code
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn jump(condition: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..statement(BPF_JMP | condition, k) }
}

fn finish(outcome: Outcome) -> sock_filter {
    let action = match outcome {
        Outcome::Allow => libc::SECCOMP_RET_ALLOW,
        Outcome::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Outcome::Notify => libc::SECCOMP_RET_USER_NOTIF,
    };
    statement(BPF_RET, action)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interpret(program: &Program, data: &[u32; 16]) -> u32 {
        let (mut at, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program.0[at];
            at += 1;
            match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_LD | BPF_W | BPF_ABS => value = data[k as usize / 4],
                code if code == BPF_ALU | BPF_AND => value &= k,
                code if code == BPF_JMP | BPF_JA => at += k as usize,
                code if code == BPF_JMP | BPF_JEQ => {
                    at += usize::from(if value == k { jt } else { jf })
                }
                _ => at += usize::from(if value >= k { jt } else { jf }),
            }
        }
    }

    #[test]
    fn the_program_does_what_its_checks_say() {
        let calls = super::super::calls::allowed();
        let program = Program::assemble(&calls);
        let values: Vec<_> =
            calls.values().flatten().flat_map(|it| &it.tests).map(|it| it.value).collect();
        let mut random = fastrand::Rng::with_seed(7);
        for number in (0..600).chain([0x4000_0001]).cycle().take(200_000) {
            let mut data = [0; 16].map(|_| {
                values[random.usize(..values.len())] | random.u32(..2) << random.u32(..32)
            });
            (data[0], data[1]) = (number, AUDIT_ARCH_X86_64 - u32::from(random.u8(..) == 0));
            let holds =
                |it: &Test| (data[it.offset as usize / 4] & it.mask == it.value) == it.is_equal;
            let expected = match calls.get(&number.into()).filter(|_| data[1] == AUDIT_ARCH_X86_64)
            {
                Some(checks) => checks
                    .iter()
                    .find(|it| it.tests.iter().all(holds))
                    .map_or(Outcome::Allow, |it| it.outcome),
                None => Outcome::Fail(libc::ENOSYS),
            };
            assert_eq!(interpret(&program, &data), finish(expected).k, "{data:x?}");
        }
    }
}
