//! Categories: one root, and under it one for each kind of variable.

use super::common::{self, ToolText, at, index_of, number_of, ready};
use super::{control, performance};
use crate::base::Result;
use crate::base::settings::SettingScope;

#[derive(Clone, Copy, PartialEq)]
pub enum CategoryMembers {
    Categories,
    Settings(SettingScope),
    Counters,
}

const CATEGORIES: [(&str, CategoryMembers, &str); 4] = [
    ("rmpi", CategoryMembers::Categories, "All variables and events of rmpi"),
    ("launcher", CategoryMembers::Settings(SettingScope::Launcher), "Settings for the launcher's own work"),
    ("job", CategoryMembers::Settings(SettingScope::Job), "Settings for where and how the ranks run"),
    ("counters", CategoryMembers::Counters, "Which paths messages and collectives take, and what they hold"),
];

impl CategoryMembers {
    pub fn categories(self) -> impl Iterator<Item = usize> {
        (1..CATEGORIES.len()).filter(move |_| self == Self::Categories)
    }

    pub fn cvars(self) -> impl Iterator<Item = usize> {
        let held =
            control::all().enumerate().filter(move |(_, setting)| self == Self::Settings(setting.scope));
        held.map(|(index, _)| index)
    }

    pub fn pvars(self) -> impl Iterator<Item = usize> {
        (0..performance::all().count()).filter(move |_| self == Self::Counters)
    }

    pub fn events(self) -> impl Iterator<Item = usize> {
        (0..common::events().count()).filter(move |_| self == Self::Counters)
    }
}

pub fn category(index: i32) -> Result<CategoryMembers> {
    at(CATEGORIES.into_iter(), index).map(|(_, holds, _)| holds)
}

pub fn list(members: impl Iterator<Item = usize>, indices: &mut [i32]) {
    indices.iter_mut().zip(members).for_each(|(index, member)| *index = member as i32);
}

/// Nothing is added after the start.
pub fn t_category_changed() -> Result<i32> {
    ready().map(|()| 0)
}

pub fn t_category_get_num() -> Result<usize> {
    number_of(CATEGORIES.iter())
}

pub fn t_category_get_index(name: String) -> Result<usize> {
    index_of(CATEGORIES.into_iter(), |(known, ..)| known == name)
}

pub fn t_category_get_info(
    category: i32,
    name: ToolText,
    description: ToolText,
) -> Result<(usize, usize, usize)> {
    let (title, holds, about) = at(CATEGORIES.into_iter(), category)?;
    name.write(title);
    description.write(about);
    Ok((holds.cvars().count(), holds.pvars().count(), holds.categories().count()))
}
